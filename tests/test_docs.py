"""The manual's code runs, each page in order and in a new folder, and prints what the page says.

| Block | What is done with it |
|---|---|
| `python` | It is run. The comment after each `print`, with those below it, is what it prints |
| `console` | Each line that starts with `$` is run. The lines below it are what it prints |
| Any, after a file's name and a colon | It is written to that file |
| `diff` | It edits the operator in the folder |

`...` stands for any text. A command that ends with `# fails` must exit with 1.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit_support import EXAMPLES, edit
from tests.support import HANG_SECONDS, ROOT, python

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
SLOW = {"writing-an-operator", "precision", "kit", "c-interface", "pytorch-and-dask", "performance"}
BLOCK = re.compile(r"(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PRINT = re.compile(r"^ *print\(.*?(?:  # (.*))?\n((?: *# .*\n)*)", re.MULTILINE)
COMMAND = re.compile(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", re.MULTILINE)


def assert_reads(printed, expected):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected, printed, flags), (expected, printed)


def run_python(code, folder):
    for module in re.findall(r"^import (jax|torch)", code, re.MULTILINE):
        pytest.importorskip(module)
    if "torch.onnx" in code:
        pytest.importorskip("torch", minversion="2.9")
    (folder / "example.py").write_text(code, encoding="utf-8")
    printed = python("-W", "error::UserWarning", "example.py", cwd=folder).stdout
    comments = (beside + re.sub(r"(?m)^ *#", "", below) for beside, below in PRINT.findall(code))
    assert_reads(printed, "\n".join(comments))


def run_commands(text, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for line, expected in COMMAND.findall(text):
        done = subprocess.run(
            line,
            shell=True,
            cwd=folder,
            env=os.environ | {"PATH": path, "COLUMNS": "200"},
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )
        assert done.returncode == line.endswith("# fails"), done.stdout + done.stderr
        assert_reads(done.stdout, expected)


def apply_diff(text, folder):
    for old, new in re.findall(r"^-(.*\n)((?:\+.*\n)+)", text, re.MULTILINE):
        edit(*folder.glob("*/op.py"), old, re.sub(r"(?m)^\+", "", new))


ACTIONS = {"python": run_python, "console": run_commands, "diff": apply_diff}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in (ROOT / "README.md", *MANUAL)
    ],
)
def test_a_page_prints_what_it_says(page, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    for file, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if file:
            (tmp_path / file).write_text(text, encoding="utf-8")
        elif language in ACTIONS:
            ACTIONS[language](text, tmp_path)


def test_a_wrong_output_is_noticed(tmp_path):
    run_python("print(6 * 7)  # 42\nprint('a\\nb c')\n# a\n# b ...\n", tmp_path)
    for code in ("print(6 * 7)  # 43\n", "print(6 * 7)\n"):
        with pytest.raises(AssertionError):
            run_python(code, tmp_path)
    with pytest.raises(AssertionError):
        run_commands("$ echo 42\n43\n", tmp_path)


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.stem)
def test_a_page_opens_with_prose_and_an_example(page):
    opening = page.read_text(encoding="utf-8").partition("\n## ")[0]
    assert re.match(r"# .*\n\n[A-Za-z`]", opening)
    assert BLOCK.search(opening)[2] in ("python", "console")


def anchors(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
