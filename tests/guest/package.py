"""Installs the Debian package in a guest booted with systemd, and uses it as people would."""
import shutil
import sys
import tempfile
from pathlib import Path

from .machine import Machine, prepare, skip_if_unable

DEADLINE_S = 900


def main(package):
    skip_if_unable()
    with tempfile.TemporaryDirectory(prefix="sandpool-guest") as folder:
        shutil.copy(package, Path(folder, "sandpool.deb"))
        job = Path(__file__).with_suffix(".sh").read_text()
        return 0 if Machine(prepare(), Path(folder), job, systemd=True).finish(DEADLINE_S) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
