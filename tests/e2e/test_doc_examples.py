"""The examples in the README and in the pages on the packages and snapshots run as written."""
import os
from dataclasses import replace

import pytest

from client_packages import NODE_PACKAGE, PYTHON_SOURCE, need_node_package
from examples import examples
from harness import BUILD, REPO, SANDPOOL

PAGES = ["README.md", "docs/python.md", "docs/node.md", "docs/snapshot-memory.md"]
# A missing page fails its own test below, and does not stop the collection of all the others.
EXAMPLES = [one for page in PAGES if (REPO / page).exists() for one in examples(page)]


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example, daemon, tmp_path):
    if example.language == "js":
        need_node_package()
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/sandpool").symlink_to(NODE_PACKAGE)
    example.run(tmp_path, {**daemon.client_env, "PYTHONPATH": str(PYTHON_SOURCE),
                           "PATH": f"{SANDPOOL.parent}:{os.environ['PATH']}"})


@pytest.mark.unsanitized
def test_the_page_on_snapshots_is_one_program(daemon, tmp_path):
    steps = examples("docs/snapshots.md")
    program = replace(steps[0], code="\n".join(step.code for step in steps),
                      output="".join(step.output for step in steps))
    program.run(tmp_path, {**daemon.client_env, "PYTHONPATH": str(PYTHON_SOURCE)})


@pytest.mark.parametrize("page", PAGES)
def test_each_page_has_examples(page):
    assert examples(page)


def test_a_wrong_example_fails_and_a_marked_one_is_left_out(tmp_path):
    (tmp_path / "page.md").write_text(
        "<!-- not run: a reason -->\n```sh\nfalse\n```\n\n```sh\nfalse\ntrue\n```\n\n"
        "```python\nprint(1)\n```\n\n```output\n2\n```\n")
    failing, misquoted = examples(tmp_path / "page.md")
    with pytest.raises(AssertionError, match="exited with 1"):
        failing.run(tmp_path, None)
    with pytest.raises(AssertionError, match="printed"):
        misquoted.run(tmp_path, None)
