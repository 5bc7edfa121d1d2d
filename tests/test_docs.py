"""Runs the code in the docs, each page in a folder of its own that holds a copy of the examples.

A `python` block runs after the earlier ones of its page, and a `text` block right behind it is its output.
In an `sh` block, the commands that use `lpel` or an example run too.
"""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\s*```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
RUNS = re.compile(r"(^|\| )(lpel (?!demo|reproduce)|python examples/)")


@pytest.mark.timeout(400)
@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_a_page_does_what_it_says(session, page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    names = {"__name__": "__page__"}
    for language, code, expected in BLOCK.findall(page.read_text()):
        if language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(code, page.name, "exec"), names)
            output = printed.getvalue()
            assert output or "print(" not in code, f"a reader would see nothing of:\n{code}"
        elif language == "sh":
            output = "".join(map(shell, filter(RUNS.search, code.replace("\\\n", " ").splitlines())))
        else:
            continue
        assert not expected or output == expected, code
    for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text()):
        assert (page.parent / link).exists()


def shell(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout
