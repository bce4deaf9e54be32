"""The figures must agree with each other. How large they are is the benchmarks' business."""

import json

import pytest

from tests.kit_support import EXAMPLES, command
from tests.support import python


def test_a_sweep_as_json_and_as_a_picture(tmp_path):
    options = (
        "--case",
        "a=float32[60,70] b=float32[70,80]",
        "--shapes",
        5,
        "--plot",
        tmp_path / "p.png",
    )
    rows = json.loads(python("-m", "dynops", "profile", "matmul", "--json", *options).stdout)[
        "rows"
    ]
    assert len({row["case"] for row in rows}) == 5
    own = next(row for row in rows if row["case"] == options[1])
    assert own["gflops"] * own["seconds"] == pytest.approx(2e-9 * 60 * 70 * 80)
    assert own["gbytes_per_second"] * own["seconds"] == pytest.approx(4e-9 * (4200 + 5600 + 4800))
    assert [*own["step_seconds"]] == ["multiply"]
    assert sorted(row["from_median"] for row in rows)[2] == 0
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_has_each_step():
    code, printed = command("profile", "stft", "--case", "x=float32[2,4000] window=hann n_fft=400")
    assert code == 0
    assert all(words in printed for words in ("window ms", "transform ms", "1 of 1 shapes"))


def test_bench_takes_a_users_operator():
    code, printed = command("bench", EXAMPLES / "softmax", "--case", "x=float16[9,70]")
    assert code == 0
    ours, theirs, ratio = map(float, printed.split()[-3:])
    assert ratio == pytest.approx(theirs / ours, rel=0.02)
