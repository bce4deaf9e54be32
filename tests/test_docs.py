import re
import shlex
import sys

import pytest

from tests.kit_support import command, edit
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
WALKTHROUGHS = ["writing-an-operator.md", "precision.md"]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    if page.name not in (*WALKTHROUGHS, "jax.md")  # `make bench`, which has JAX, runs that one
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(code):
    exec(code, {})


@pytest.mark.parametrize("name", WALKTHROUGHS)
@pytest.mark.slow
def test_walkthroughs_work_step_by_step(name, tmp_path, monkeypatch):
    """A block after a file's name is that file. A diff edits the operator."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # edits come within a second
    monkeypatch.setattr("dynops.runtime.tuned._file_in", lambda _, name: tmp_path / f"{name}.json")
    text = (ROOT / "docs" / name).read_text()
    blocks = re.findall(r"(?:^`(\S+)`:\n\n)?```(\w+)\n(.*?)```", text, re.DOTALL | re.MULTILINE)
    assert len(blocks) > 5
    for file, language, code in blocks:
        if file:
            (tmp_path / file).write_text(code)
            forget_operators()
        elif language == "diff":
            hunks = re.findall(r"^-(.*\n)((?:\+.*\n)+)", code, re.MULTILINE)
            pairs = [(old, re.sub(r"(?m)^\+", "", new)) for old, new in hunks]
            edit(*tmp_path.glob("*/op.py"), *(part for pair in pairs for part in pair))
            forget_operators()
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            for line in code.splitlines():
                status, printed = command(*shlex.split(line, comments=True)[1:])
                assert status == line.endswith("# fails"), printed
                assert status == ("FAILED (accuracy)" in printed)


def forget_operators():
    """As each command would in a process of its own."""
    for name in [name for name in sys.modules if name.startswith("_operators_")]:
        del sys.modules[name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
