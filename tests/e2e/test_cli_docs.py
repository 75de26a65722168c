"""The examples on the command line and on environments run as they are written."""
import os

import pytest

from examples import examples
from harness import SANDPOOL


@pytest.mark.unsanitized
@pytest.mark.parametrize("example", [*examples("docs/cli.md"), *examples("docs/environments.md")],
                         ids=str)
def test_example(example, daemon, tmp_path):
    example.run(tmp_path, {**daemon.client_env, "XDG_STATE_HOME": str(tmp_path),
                           "PATH": f"{SANDPOOL.parent}:{os.environ['PATH']}"})
