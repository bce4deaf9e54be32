"""Each folder here holds what a release offered, and files that it wrote. Never edit them."""

import json
from pathlib import Path

import numpy as np
import pytest

import dynops
from dynops.runtime.registry import find_operator
from dynops.core.device import host_device
from dynops.kit.define.devices import find_profile
from dynops.runtime import tuned, tuning_file
from tests.kit_support import command
from tests.release.interface import describe

FIRST = Path(__file__).with_name("0.1.0")
RELEASES = sorted(path.parent for path in FIRST.parent.glob("*/interface.json"))
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def released(request):
    return json.loads((request.param / "interface.json").read_text())


def still_takes(old, new):
    """Whether every call that fitted the old parameters means the same with the new ones."""
    new = [p[:2] if p[:2] in old else p for p in new]  # one that was required may have a default
    positional = [p for p in old if p[1] in BY_POSITION]
    added = [p for p in new if p not in old]
    return (
        new[: len(positional)] == positional
        and all(p in new for p in old)
        and all(len(p) == 3 or p[1].startswith("VAR") for p in added)
    )


def test_the_rule_for_signatures():
    x, out = ["x", "POSITIONAL_OR_KEYWORD"], ["out", "KEYWORD_ONLY", "None"]
    axis = ["axis", "POSITIONAL_OR_KEYWORD", "0"]
    assert still_takes([x, out], [x, axis, out])
    assert still_takes([x, out], [[*x, "None"], out])
    for broken in ([axis, x, out], [x], [x, axis[:2], out], [x, [*out[:2], "0"]], [x, out[:2]]):
        assert not still_takes([x, out], broken)


def test_signatures(released):
    now = describe()["python"]
    for name, old in released["python"].items():
        assert name in now
        assert old is None or still_takes(old, now[name]), (name, old, now[name])


def test_commands_and_flags(released):
    now = describe()["commands"]
    for name, flags in released["commands"].items():
        assert {flag: now[name].get(flag) for flag in flags} == flags, name
        assert not any(now[name][flag].get("required") for flag in now[name].keys() - flags), name


def test_c_headers(released):
    assert set(released["c"]) - set(describe()["c"]) == set()


def test_a_prototype_and_its_operator():
    product = dynops.load(FIRST / "product")
    prototype = find_operator(product).prototype
    assert [operand.name for operand in (*prototype.inputs, *prototype.outputs)] == ["a", "b", "c"]
    assert prototype.inputs[1].dtypes == ("float32", "float16", "bfloat16")
    assert (product(np.ones((5, 3), "f4"), np.ones((3, 17), "f4")) == 3).all()
    with pytest.raises(ValueError, match="65536"):
        dynops.plan(product, dynops.Spec((65537, 3), "f4"), dynops.Spec((3, 1), "f4"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_device_profile(release):
    path, product = release / "profile.json", FIRST / "product"
    profile = find_profile(str(path), find_operator(dynops.load(product)).prototype)
    assert (profile.cores, profile.local_buffer_bytes, profile.tile_alignment) == (8, 65536, 64)
    case = "a=float32[70,65] b=float32[65,9]"
    assert command("verify", product, "--device", path, "--case", case)[0] == 0


def test_a_tuning_file_still_tunes(tmp_path, monkeypatch):
    host, path = host_device(), tmp_path / "product.json"
    stored = json.loads((FIRST / "tuning.json").read_text())
    (entry,) = stored["entries"]
    entry["cpu"] = f"{host.name}, {host.vector_bits} bits, {host.l2_bytes >> 10} KiB of L2"
    path.write_text(json.dumps(stored))
    monkeypatch.setattr(tuned, "_file_in", lambda *_: path)
    assert [each.model_dump() for each in tuning_file.read(path)] == [entry]
    a = dynops.Spec((200, 200), "float32")
    plan = dynops.plan(dynops.load(FIRST / "product"), a, a, threads=entry["threads"])
    assert "tuned: tile_rows=64" in plan.explain()
