"""The manual names only tests and files that exist."""
import re

import pytest

from harness import REPO

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
pytestmark = pytest.mark.unsanitized
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def named_tests(page):
    return re.findall(r"`(test_\w+)`", page.read_text())


def links_in(page):
    return [page.parent / link for link in re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text())]


def named_paths(page):
    tops = ("base|helpers|protocol|settings|supervisor|poolmgr|zygote|scrubber|clients|ops|bench|"
            "tests")
    sources = re.findall(rf"`((?:{tops})/[\w./-]*)`", page.read_text())
    return links_in(page) + [REPO / path for path in sources]


def test_names_are_found():
    assert named_tests(REPO / "docs/security.md")
    assert REPO / "docs/testing.md" in named_paths(REPO / "README.md")
    assert REPO / "tests/conftest.py" in named_paths(REPO / "docs/testing.md")


@each_page
def test_every_named_test_exists(page):
    sources = "".join(path.read_text() for path in REPO.glob("tests/*/test_*.py"))
    assert [name for name in named_tests(page) if f"def {name}(" not in sources] == []


@each_page
def test_every_link_and_source_path_exists(page):
    assert [str(path) for path in named_paths(page) if not path.exists()] == []


@each_page
def test_the_readme_leads_to_it(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
