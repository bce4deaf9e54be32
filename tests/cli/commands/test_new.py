import json

import pytest

from tests.kit_support import EXAMPLES, command
from tests.support import ROOT, python


def assert_passes(folder):
    for options in ([], ["--device", "ascend910b"]):
        code, printed = command("verify", folder, *options)
        assert code == 0, printed


@pytest.mark.parametrize("template", ["elementwise", "reduce", "matmul"])
@pytest.mark.slow
def test_each_template_passes_at_once_and_is_tidy(tmp_path, template):
    assert command("new", tmp_path / "my-op", "--template", template)[0] == 0
    assert_passes(tmp_path / "my-op")
    for check in (["check", "--ignore", "I001"], ["format", "--diff"]):
        python("-m", "ruff", *check, "--no-cache", "--config", ROOT / "pyproject.toml", tmp_path)


@pytest.mark.slow
def test_from_the_matmul_prototype_and_its_own_test_passes(tmp_path):
    printed = command(
        "new", tmp_path / "mm", "--prototype", EXAMPLES / "dynamic_matmul" / "prototype.json"
    )[1]
    assert "the matmul template" in printed
    assert_passes(tmp_path / "mm")
    assert "2 passed" in python("-m", "pytest", "-q", "mm", cwd=tmp_path).stdout


def operand(name, dtype="float32", **more):
    return {"name": name, "data_type": dtype, **more}


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        (
            [
                operand("self", "int32", format="NCHW"),
                operand("x2", "int32", format="NCHW"),
                operand("min", require=False),
            ],
            [operand("out", "int32"), operand("t")],
        ),
        (
            [operand("x", dim_range=[[1, 9], 7]), operand("weight", dim_range=[[2, 3]])],
            [operand("y", "float16", dim_range=[[1, 9]])],
        ),
    ],
)
@pytest.mark.slow
def test_from_any_prototype(tmp_path, inputs, outputs):
    hostile = '"""\nraise SystemExit  # [\n 1 ]'
    own = {
        "op_name": "Odd",
        "description": hostile,
        "input_desc": inputs,
        "output_desc": outputs,
        "attr_desc": [{"name": "axis", "data_type": "int"}],
    }
    (tmp_path / "list.json").write_text(json.dumps([own | {"op_name": "Other"}, own]))
    code, printed = command("new", tmp_path / "Odd", "--prototype", tmp_path / "list.json")
    assert code == 0, printed
    assert json.loads((tmp_path / "Odd" / "prototype.json").read_text()) == own
    assert_passes(tmp_path / "Odd")


def test_it_never_overwrites_and_leaves_nothing_half_made(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "op.py").write_text("precious")
    code, printed = command("new", tmp_path / "mine")
    assert code == 1
    assert "op.py exists already" in printed
    assert [(p.name, p.read_text()) for p in (tmp_path / "mine").iterdir()] == [
        ("op.py", "precious")
    ]


@pytest.mark.parametrize(("name", "words"), [("matmul", "already"), ("2d", "cannot be a name")])
def test_unusable_names(tmp_path, monkeypatch, name, words):
    monkeypatch.chdir(tmp_path)
    assert words in command("new", name)[1]
    assert not [*tmp_path.iterdir()]
