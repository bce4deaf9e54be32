"""C and C++ programs, built with `dynops cc` and run as their users would run them."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dynops.bindings.acl import building
from dynops.core.errors import FileError
from tests.kit_support import EXAMPLES, command, edit, edited_example
from tests.support import HANG_SECONDS, python

HERE = Path(__file__).parent
STRICT = ("-Wall", "-Wextra", "-Werror")


def execute(program, **environment):
    """From another folder, with no variable but the one that keeps the tests' cache apart."""
    environment["DYNOPS_CACHE_DIR"] = os.environ["DYNOPS_CACHE_DIR"]
    return subprocess.run(
        [program], cwd="/", env=environment, capture_output=True, text=True, timeout=HANG_SECONDS
    )


def build(folder, source, *options):
    python("-m", "dynops", "cc", source, *STRICT, *options, "-o", folder / "main")
    return folder / "main"


@pytest.mark.parametrize(
    ("source", "printed"),
    [("logdet.c", "1.7918 2.3026\n"), ("pitch.cpp", "440 Hz\n880 Hz\n1320 Hz\n1760 Hz\n")],
)
def test_the_examples(tmp_path, source, printed):
    done = execute(build(tmp_path, EXAMPLES / "c" / source, "-pedantic"), PYTHONHOME="/absent")
    assert (done.returncode, done.stdout, done.stderr) == (0, printed, "")


@pytest.mark.parametrize(
    ("source", "reported"), [("mistakes.c", "the program leaked"), ("threads.c", "pending at exit")]
)
def test_the_programs_that_check_themselves(tmp_path, source, reported):
    done = execute(build(tmp_path, HERE / source))
    assert (done.returncode, done.stdout) == (0, "")
    assert reported in done.stderr


def test_the_flags_serve_other_build_tools(tmp_path):
    cflags, libs = (shlex.split(command("cc", option)[1]) for option in ("--cflags", "--libs"))
    source, compiler = EXAMPLES / "c" / "logdet.c", building.compiler("CC")
    subprocess.run([*compiler, *cflags, "-std=c99", "-c", source], cwd=tmp_path, check=True)
    subprocess.run([*compiler, "logdet.o", *libs, "-o", "main"], cwd=tmp_path, check=True)
    assert execute(tmp_path / "main").stdout == "1.7918 2.3026\n"


OWN_OPERATOR = """
#include "aclnn_swi_glu.h"
#include "checks.h"

int main(void)
{
    float gate[] = {0, 2}, up[] = {5, 3}, y[2];
    uint64_t size;
    aclOpExecutor *executor;
    OK(aclInit(NULL));
    void *to = device(8, NULL), *workspace = device(1 << 20, NULL);
    aclTensor *g = TENSOR(device(8, gate), ACL_FLOAT, 2), *u = TENSOR(device(8, up), ACL_FLOAT, 2);
    for (int64_t shift = 1; shift >= 0 && !failures; shift--) {
        aclTensor *out = TENSOR(to, ACL_FLOAT, 2);
        OK(aclnnSwiGluGetWorkspaceSize(g, u, out, 0.5, "abc", &shift, 1, &size, &executor));
        OK(aclnnSwiGlu(workspace, size, executor, NULL));
        GIVES(shift ? DYNOPS_ERR_KERNEL : 0, "out of bounds", aclrtSynchronizeStream(NULL));
    }
    OK(aclrtMemcpy(y, 8, to, 8, ACL_MEMCPY_DEVICE_TO_HOST));
    HOLDS(y[0] == 0 && fabs(y[1] - 3 * 6 / (1 + exp(-1))) < 1e-5);
    return failures;
}
"""


def test_a_users_operator_with_awkward_names_and_every_kind_of_attribute(tmp_path):
    folder = tmp_path / 'a "b" \\ é??*'
    shifted = "gate[span.start + t.shifts[0] : span.stop + t.shifts[0]]"
    operator = edited_example(
        "swiglu", folder, "gate[span]", shifted, "g * u /", "len(t.default) * g * u /"
    )
    prototype = json.loads((operator / "prototype.json").read_text())
    prototype["attr_desc"] += [
        {"name": "default", "data_type": "string"},
        {"name": "shifts", "data_type": "list_int"},
    ]
    (operator / "prototype.json").write_text(json.dumps(prototype))
    (tmp_path / "main.c").write_text(OWN_OPERATOR)
    program = build(tmp_path, tmp_path / "main.c", "--operator", operator, f"-I{HERE}")
    done = execute(program)
    assert (done.returncode, done.stdout) == (0, "")

    edit(operator / "prototype.json", '"string"', '"int"')
    assert "has changed. Build the program again" in execute(program).stdout


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("libpython", "libpython cannot be loaded"),
        ("executable", "is gone"),
        ("package", "cannot be imported"),
    ],
)
def test_a_python_that_cannot_start_fails_aclinit(tmp_path, monkeypatch, target, words):
    monkeypatch.setenv("DYNOPS_CACHE_DIR", str(tmp_path / "cache"))
    if target == "libpython":
        monkeypatch.setattr(building, "python_library", lambda: tmp_path / "libpython.so")
    elif target == "executable":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    else:  # an environment with nothing installed
        python("-m", "venv", "--without-pip", tmp_path / "empty")
        monkeypatch.setattr(sys, "executable", str(tmp_path / "empty" / "bin" / "python"))
    assert command("cc", EXAMPLES / "c" / "logdet.c", "-o", tmp_path / "main")[0] == 0
    done = execute(tmp_path / "main")
    assert done.returncode == 1
    assert "error 100000: aclInit: " in done.stderr
    assert words in done.stderr


def test_what_is_missing_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    assert "there is no C++ compiler" in command("cc", "main.cpp")[1]
    monkeypatch.setattr("sysconfig.get_config_var", lambda name: "absent")
    assert "has no shared library" in command("cc", "--libs")[1]


def test_a_damaged_library_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNOPS_CACHE_DIR", str(tmp_path / "cache"))
    whole = (path := building.library()).read_bytes()
    path.write_bytes(whole[:100])
    assert len(building.library().read_bytes()) == len(whole)


def test_no_library_is_used_from_a_folder_that_others_can_write(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNOPS_CACHE_DIR", str(tmp_path / "cache"))
    building.library().parent.chmod(0o777)
    with pytest.raises(FileError, match="other users can write"):
        building.library()
