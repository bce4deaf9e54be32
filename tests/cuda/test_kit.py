"""The kit's commands, an author's Triton kernel, and C programs, on a GPU."""

import json
import os

import numpy as np
import pytest
import torch

import dynops
from tests.bindings.acl.test_programs import build, execute
from tests.cuda.support import GPU, HAS_GPU, IS_EMULATED, tensor
from tests.kit_support import EXAMPLES, command, edit, edited_example

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(IS_EMULATED, reason="test_interpreter.py runs them, as a user would"),
]

SWIGLU, CASE = EXAMPLES / "swiglu", "gate=float32[3,171] up=float32[3,171]"


def test_info_shows_the_gpu():
    assert GPU.properties.label in command("info")[1]


@pytest.mark.usefixtures("tensors_are_on_gpu")
def test_an_authors_kernel_takes_any_strides(launches):
    gate, up = tensor((40, 9)).mT, tensor((9, 40), "float16", 1)
    found = dynops.load(SWIGLU)(gate, up)
    assert launches == ["copy_tiles", "swiglu_block"]
    torch.testing.assert_close(found, torch.nn.functional.silu(gate) * up)


@pytest.mark.parametrize("is_own", [False, True])
def test_verify(is_own, tmp_path, launches):
    if is_own:  # with cases of its own making
        arguments = [edited_example("swiglu", tmp_path)]
        edit(
            arguments[0] / "prototype.json",
            '"float16", "bfloat16"]',
            '"float16"], "dim_range": [[1, 3], [1, 300]]',
        )
    else:
        arguments = ["slogdet", "--case", "a=float32[5,3,3]"]
    code, text = command("verify", *arguments, "--device", "cuda")
    assert code == 0, text
    assert GPU.properties.label in text
    assert launches


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("* g)), index < count)", "* g)), index <= count)", "wrote just after it"),
        ("* g)), index < count)", "* g)), index < count - 1)", "never written"),
        ("gate + index,", "gate + index + 1,", "FAILED"),
        ("g * u /", "g * u.to(tl.float16) /", "accuracy"),
        ("tl.exp(", "tl.expo(", "expo"),
        ("beta, count:", "gamma, count:", "asks for 'gamma'"),
    ],
)
def test_verify_finds_a_fault_in_a_triton_kernel(tmp_path, old, new, words):
    folder = edited_example("swiglu", tmp_path)
    edit(folder / "gpu.py", old, new)
    code, text = command("verify", folder, "--device", "cuda", "--case", CASE)
    assert code == 1
    assert words in text


def test_an_operator_with_no_triton_kernel_is_refused():
    assert (
        "has no kernel for a GPU" in command("verify", EXAMPLES / "softmax", "--device", "cuda")[1]
    )
    with pytest.raises(ValueError, match="has no kernel for a GPU"):
        dynops.plan(dynops.load(EXAMPLES / "softmax"), np.ones((2, 2), "f"), device="cuda")


def test_profile_and_bench():
    code, text = command("profile", SWIGLU, "--device", "cuda", "--case", CASE, "--json")
    report = json.loads(text[text.index("{") :])
    assert (code, report["device"]) == (0, "cuda:0")
    assert [*report["rows"][0]["step_seconds"]] == ["swiglu_block"]
    code, text = command("bench", SWIGLU, "--device", "cuda", "--case", CASE)
    assert code == 0
    assert "NumPy / dynops" in text


def test_tuning_is_kept_apart_from_the_cpus(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNOPS_CACHE_DIR", str(tmp_path))
    length = 1 << (26 if HAS_GPU else 11)
    case = f"gate=float32[{length}] up=float32[{length}]"
    folder = edited_example("swiglu", tmp_path, "(256, 64, 128, 512, 2048, 8192)", "(64, 2048)")
    code, text = command("tune", folder, "--device", "cuda", "--case", case, "--budget", 2)
    assert code == 0
    assert "tile_size=2048" in text
    specs, swiglu = [dynops.Spec(length, "float32")] * 2, dynops.load(folder)
    assert "tile_size=2048" in dynops.plan(swiglu, *specs, device="cuda").explain()
    assert "tile_size=2048" not in dynops.plan(swiglu, *specs).explain()


@pytest.mark.parametrize(
    ("source", "printed"),
    [("logdet.c", "1.7918 2.3026\n"), ("pitch.cpp", "440 Hz\n880 Hz\n1320 Hz\n1760 Hz\n")],
)
def test_the_c_examples(tmp_path, source, printed):
    program = build(tmp_path, EXAMPLES / "c" / source)
    done = execute(program, **os.environ, DYNOPS_DEVICE="cuda")
    assert (done.returncode, done.stdout, done.stderr) == (0, printed, "")
    assert "no cuda:99" in execute(program, **os.environ, DYNOPS_DEVICE="cuda:99").stderr
