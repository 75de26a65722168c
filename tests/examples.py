"""Finds and runs the fenced examples of a Markdown page. Runs inside pytest, and trusts the page.

An example is a fence whose language is `python`, `js` or `sh`. Each is a whole program, and passes
if it exits with 0. If the next thing on the page is an `output` fence, the program must print
exactly that. An example that a test cannot run has `<!-- not run: REASON -->` on the line above.
"""

import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

ROOT = Path(__file__).resolve().parent.parent

_INTERPRETERS = {
    "python": ("example.py", [sys.executable]),
    "js": ("example.mjs", ["node"]),
    "sh": ("example.sh", ["bash", "-e", "-o", "pipefail"]),
}
_FENCE = re.compile(
    r"^(?: *<!-- not run: (?P<excuse>[^\n]+) -->\n+)?"
    r" *(?P<ticks>```+)(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *(?P=ticks) *$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Example:
    page: str
    line: int
    language: str
    code: str
    output: Optional[str]

    def __str__(self):
        return f"{self.page}:{self.line}"

    def run(self, folder, env, timeout=60):
        """Runs it in `folder`, asserts that it passes, and returns what it printed."""
        name, interpreter = _INTERPRETERS[self.language]
        (folder / name).write_text(self.code)
        done = subprocess.run(
            [*interpreter, name], cwd=folder, env=env, timeout=timeout,
            stdin=subprocess.DEVNULL, capture_output=True, text=True,
        )
        assert done.returncode == 0, f"{self} exited with {done.returncode}:\n{done.stderr}"
        if self.output is not None:
            assert done.stdout == self.output, f"{self} printed:\n{done.stdout}"
        return done.stdout


def examples(page, languages=tuple(_INTERPRETERS)):
    """The runnable examples of `page`, a path from the top of the checkout, in order."""
    text = (ROOT / page).read_text()
    fences = list(_FENCE.finditer(text))
    found = []
    for fence, after in zip(fences, [*fences[1:], None]):
        if fence["excuse"] or fence["language"] not in languages:
            continue
        output = None
        if after and after["language"] == "output" and text[fence.end():after.start()].isspace():
            output = textwrap.dedent(after["code"])
        line = text.count("\n", 0, fence.start()) + 1
        code = textwrap.dedent(fence["code"])
        found.append(Example(str(page), line, fence["language"], code, output))
    return found
