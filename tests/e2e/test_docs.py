"""The manual names only tests and files that exist."""
import re

import pytest

from harness import REPO

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
pytestmark = [pytest.mark.unsanitized,
              pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)]


def test_every_named_test_exists(page):
    sources = "".join(path.read_text() for path in (REPO / "tests/e2e").glob("*.py"))
    named = re.findall(r"`(test_\w+)`", page.read_text())
    assert [name for name in named if f"def {name}(" not in sources] == []


def test_every_link_and_source_path_exists(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\((?!\w+:)([^)#]+)", text)]
    tops = "base|protocol|poolmgr|zygote|scrubber|clients|ops|bench|tests"
    paths = [REPO / path for path in re.findall(rf"`((?:{tops})/[\w./-]*)`", text)]
    assert [str(path) for path in links + paths if not path.exists()] == []


def test_the_readme_leads_to_it(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
