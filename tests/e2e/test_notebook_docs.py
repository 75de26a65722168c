"""The examples of docs/notebooks.md run, and print what the page says."""
import pytest

from examples import examples
from harness import REPO


@pytest.mark.unsanitized
@pytest.mark.parametrize("example", examples("docs/notebooks.md"), ids=str)
def test_example(daemon, tmp_path, example):
    env = {**daemon.client_env, "PYTHONPATH": str(REPO / "clients/python/src")}
    assert example.output is not None
    example.run(tmp_path, env)
