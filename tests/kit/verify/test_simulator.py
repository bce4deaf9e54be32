import json

import numpy as np
import pytest

import dynops
from dynops import Spec, tl
from tests.kit_support import EXAMPLES, blamed_line, command, edited_example, run
from tests.support import ROOT, python

BIG = "a=float16[300,200] b=float16[200,260]"


@dynops.kernel
def careless(tile, t, x, y, local):
    (span,) = tl.block(tile, y.shape, (64,))
    if t.fault != "unwritten" or tile == 0:
        tl.copy_in(local.b, x[span])
    if t.fault == "overlap":
        local.b[1:] = local.b[:63]
    if t.fault == "twice":
        y[span.start] = 0
    if t.fault != "never" or tile != 1:
        tl.copy_out(y[span], local.b)


@pytest.mark.parametrize(
    ("fault", "words", "line"),
    [
        ("unwritten", r"tile [12]: read of unwritten local memory.*local.b\[0\]", "tl.copy_out"),
        ("overlap", "tile 0: this writes a part of local.b while it reads", "local.b[1:] ="),
        (
            "twice",
            r"tile 0: output written twice: tile 0 has already written y\[0\]",
            "tl.copy_out",
        ),
        (
            "never",
            r"never written: no tile wrote y\[64\], the first of 64 .* Tile 0",
            "tl.copy_out",
        ),
    ],
)
def test_memory_faults(fault, words, line):
    declared = {"tiles": 3, "data": {"fault": fault}, "local": {"b": tl.Buffer(64, "f4")}}
    with pytest.raises(dynops.Error, match=words) as caught:
        run("simulated", careless, [np.ones(150)], Spec(150, "f4"), **declared)
    assert blamed_line(caught.value).startswith(line)


def test_capacity_and_alignment():
    def on_the_model(buffer):
        declared = {"data": {"fault": None}, "local": {"b": buffer}, "device": "ascend910b"}
        return run("simulated", careless, [np.ones(9)], Spec(9, "f4"), **declared)

    assert on_the_model(tl.Buffer(16384, "f4")).tolist() == [1] * 9
    with pytest.raises(
        dynops.Error, match="tile 0: local buffers over capacity: they take 128"
    ) as caught:
        on_the_model(tl.Buffer(16384, "f4", double=True))
    assert "double=True" in blamed_line(caught.value)
    with pytest.raises(dynops.Error, match=r"tile 0: misaligned tile: .* multiple of 64"):
        on_the_model(tl.Buffer(100, "f4"))


def simulated_matmul(tmp_path, *replacements, options=("--case", BIG)):
    folder = edited_example("dynamic_matmul", tmp_path, *replacements)
    code, printed = command("verify", folder, "--device", "ascend910b", *options)
    assert code == 1
    return printed


SIDES = "sides = even(m, most_m), even(n, most_n), even(k, most_k)"


@pytest.mark.parametrize(
    "sides",
    [
        "map(device.align, (min(m, 72), min(n, 72), min(k, 72)))",  # 72 would fit, with all three
        "[128, 128, 64]",  # a and b alone fit exactly
    ],
    ids=["rounded up after fitting", "the tile of c left out"],
)
def test_a_tiling_that_does_not_fit(tmp_path, sides):
    printed = simulated_matmul(
        tmp_path,
        SIDES,
        f"sides = tuple({sides})",
        options=(),
    )
    assert "over capacity" in printed
    assert "tl.Buffer" in blamed_line(printed)


def test_a_kernel_that_copies_all_of_k_at_once(tmp_path):
    printed = simulated_matmul(
        tmp_path, "tl.spans(a.shape[1], t.tile_k)", "[slice(None)]", options=()
    )
    assert "out of bounds: a tile of shape (1, 65) does not fit local.a" in printed
    assert blamed_line(printed) == "tl.copy_in(local.a, a[rows, depth])"


def test_a_kernel_that_stops_after_one_span_of_k(tmp_path):
    printed = simulated_matmul(tmp_path, "tl.spans(a.shape[1], t.tile_k)", "[slice(t.tile_k)]")
    assert f"No tile read {300 * (200 - 64)} of the elements of a" in printed


def test_gemm_needs_every_side_aligned(tmp_path):
    printed = simulated_matmul(tmp_path, SIDES, "sides = 48, 64, 64")
    assert "misaligned tile: gemm got local.a with shape (48, 64)" in printed
    assert blamed_line(printed).startswith("tl.gemm")


def test_the_report_on_a_profile_of_ones_own(tmp_path):
    profile = {"name": "ascend710", "cores": 2, "local_buffer_bytes": 65536, "tile_alignment": 64}
    (tmp_path / "mine.json").write_text(json.dumps(profile))
    options = "--device", tmp_path / "mine.json", "--case", "a=float16[192,128] b=float16[128,64]"
    code, printed = command("verify", EXAMPLES / "dynamic_matmul", *options)
    assert code == 0
    assert "Buffer peak: 48.0 KiB of 64.0 KiB" in printed
    assert "read 96.0 KiB and write 24.0 KiB" in printed
    assert ["1", "1", "32.0", "KiB", "8.0", "KiB", str(2 * 64 * 64 * 128)] in map(
        str.split, printed.splitlines()
    )

    (tmp_path / "mine.json").write_text(json.dumps(profile | {"name": "other"}))
    assert "but not other" in command("verify", EXAMPLES / "dynamic_matmul", *options)[1]


def test_pdb_stops_in_the_kernel(tmp_path):
    folder = edited_example("swiglu", tmp_path, "    u = tl", "    breakpoint()\n    u = tl")
    case = "gate=float32[2]@7..7 up=float32[2]"
    done = python(f"""
        import io, sys
        from dynops.cli.main import main
        sys.stdin = io.StringIO("p g\\nc\\n")
        sys.argv = ["", "verify", {str(folder)!r}, "--simulate", "--case", {case!r}]
        main()
    """)
    assert "swiglu_tile()" in done.stdout
    assert "[7.0 7.0]" in done.stdout


def test_a_version_1_profile_has_one_buffer(tmp_path):
    profile = {
        "name": "ascend910b",
        "cores": 2,
        "local_buffer_bytes": 4096,
        "l1_buffer_bytes": 8192,
    }
    (path := tmp_path / "mine.json").write_text(json.dumps(profile))
    assert (
        'it needs "format_version": 2'
        in command("verify", EXAMPLES / "softmax", "--device", path)[1]
    )

    case = "q=float32[1,1,2,2] k=float32[1,1,2,2] v=float32[1,1,2,2]"
    old = ROOT / "tests/release/0.1.0/profile.json"
    printed = command("verify", EXAMPLES / "attention", "--device", old, "--case", case)[1]
    assert "has 64.0 KiB of local buffer" in printed


def test_a_stale_expression_is_warned_of_once(tmp_path):
    edits = (
        "    tl.copy_out(y[span], g * u / ",
        "    both = g * u\n    u[...] = u\n    tl.copy_out(y[span], both / ",
    )
    folder = edited_example("swiglu", tmp_path, *edits)
    code, printed = command(
        "verify", folder, "--simulate", "--case", "gate=float32[999] up=float32[999]"
    )
    assert code == 0
    assert printed.count("local.up has been overwritten") == 1
    assert blamed_line(printed).startswith("tl.copy_out")
