"""Where the programs under test are, and skips that say what this host lacks."""
import os
import shutil
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
BUILD = REPO / os.environ.get("SANDPOOL_BUILD", "build")
SANDPOOL = BUILD / "bin/sandpool"
LIBEXEC = BUILD / "libexec/sandpool"
TIERS = os.environ.get("SANDPOOL_TEST_TIERS", "process gvisor").replace(",", " ").split()


def need_program(name):
    """The program's path, or a skip."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    return found or pytest.skip(f"{name} is not installed")


def need_root(why):
    if os.geteuid() != 0:
        pytest.skip(f"needs root {why}")


def outside_data(name):
    """The path of a file of other people's test data, or a skip."""
    folder = os.environ.get("SANDPOOL_TEST_DATA")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"set SANDPOOL_TEST_DATA to a folder that holds {name}")
    return Path(folder, name)
