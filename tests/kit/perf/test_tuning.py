"""The search runs on scripted times, so that nothing here depends on the machine's speed."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import dynops
from dynops import Spec
from dynops.kit.define.devices import host_profile
from dynops.kit.perf import tune
from dynops.runtime import tuned
from tests.kit_support import EXAMPLES, command, edited_example

MATMUL, CASE = EXAMPLES / "dynamic_matmul", "a=float16[200,130] b=float16[130,200]"


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(tuned, "_file_in", lambda _, name: tmp_path / f"{name}.json")
    return tmp_path / "DynamicMatMul.json"


@pytest.fixture(autouse=True)
def _a_local_buffer_that_fits_every_depth(monkeypatch):
    def roomy(host):
        return host_profile(replace(host, l2_bytes=1 << 20))

    monkeypatch.setattr("dynops.kit.define.lowering.host_profile", roomy)


@pytest.fixture
def script(monkeypatch):
    """Sets the time of a plan, as a function of its tile's sides."""

    def install(seconds):
        def ready(operator, case, inputs, _):
            text = tune.calls.plan_for(operator, case, inputs).explain()
            return seconds(*map(int, re.findall(r"tile_.=(\d+)", text)))

        monkeypatch.setattr(tune, "ready_to_run", ready)
        monkeypatch.setattr(tune, "take_turns", lambda times, rounds: [[t] * rounds for t in times])

    return install


def explained(m=200, operator=MATMUL, **options):
    return dynops.plan(operator, Spec((m, 130), "f2"), Spec((130, 200), "f2"), **options).explain()


def test_the_winner_is_stored_and_serves_its_bucket_alone(script, file, tmp_path):
    script(lambda m, n, k: m + abs(n - 100) + k)
    code, printed = command("tune", MATMUL, "--case", CASE, "--budget", 600)
    assert code == 0
    assert "most_k=128: it changes the bits" in printed
    assert json.loads(file.read_text())["format_version"] == 1
    assert f"tuned: most_m=64 most_n=128 most_k=256, from {file}" in explained(m=256)
    assert "tile_m=64" in explained(m=256)
    assert "tuned" not in explained(m=257)
    assert "tuned" not in explained(threads=dynops.get_num_threads() + 1)
    other_kernel = edited_example("dynamic_matmul", tmp_path, "local.acc, 0)", "local.acc, 0.0)")
    assert "tuned" not in explained(operator=other_kernel)

    file.write_text(file.read_text().replace('"cpu": "', '"cpu": "another '))
    assert "tuned" not in explained()
    command("tune", MATMUL, "--case", CASE, "--budget", 600)
    assert len(json.loads(file.read_text())["entries"]) == 2


def test_bits_are_checked_at_the_far_corner_of_the_bucket(script, tmp_path):
    script(lambda *_: 1)
    folder = edited_example(
        "dynamic_matmul", tmp_path, '"most_k": (256, 128)', '"most_k": (256, 140)'
    )
    assert (
        "most_k=140: it changes the bits"
        in command("tune", folder, "--case", CASE, "--budget", 600)[1]
    )


def test_a_gain_within_the_noise_is_not_kept(script, file):
    script(lambda m, n, k: 10_000 + m)
    assert "within the noise" in command("tune", MATMUL, "--case", CASE)[1]
    assert not file.exists()
    assert tune.beats_the_noise([1] * 15, [0.9] * 13 + [2] * 2)
    assert not tune.beats_the_noise([1] * 15, [0.5] * 12 + [1.1] * 3)


@pytest.mark.parametrize("content", ["{", '{"format_version": 2, "entries": []}'])
def test_a_file_that_cannot_be_read_is_ignored_and_never_overwritten(file, content):
    file.write_text(content)
    with pytest.warns(RuntimeWarning, match="ignores a tuning file"):
        assert "tuned" not in explained()
    code, printed = command("tune", MATMUL, "--case", CASE)
    assert code == 1
    assert f"{file}:1:" in printed
    assert file.read_text() == content


def test_a_file_that_others_can_write_is_ignored(file, tmp_path, monkeypatch):
    monkeypatch.setenv("DYNOPS_CACHE_DIR", str(tmp_path))
    file.write_text('{"format_version": 1, "entries": []}')
    file.chmod(0o666)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert "tuned" not in explained()


def test_no_call_tunes_and_a_built_in_operator_can_be(file):
    dynops.load(MATMUL)(*np.ones((2, 70, 70), "f2"))
    assert not file.exists()
    code, printed = command(
        "tune", "matmul", "--case", "a=float32[99,300] b=float32[300,99]", "--budget", 1
    )
    assert code == 0
    assert "candidates" in printed
    assert "rejected" not in printed
    assert "declares no tiling choices" in command("tune", "stft")[1]
