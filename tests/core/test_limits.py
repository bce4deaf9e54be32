import os

import pytest

from dynops.core import limits


@pytest.fixture
def container(tmp_path, monkeypatch):
    def build(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)), raising=False)
    return build


V1 = "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {}, 32),
        ("0::/", {"cpu.max": "max 100000"}, 32),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 32),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 32),
    ],
)
def test_cpu_quotas(container, membership, files, cores):
    container(membership, files)
    assert limits.usable_cores() == cores


@pytest.mark.parametrize(
    ("membership", "name"),
    [("0::/", "memory.max"), (V1, "memory/docker/abc/memory.limit_in_bytes")],
)
def test_memory_limits(container, membership, name):
    container(membership, {name: "1048576"})
    assert limits.usable_memory() == 1 << 20


M1_PRO = {
    "hw.perflevel0.logicalcpu": 6,
    "hw.perflevel0.l1dcachesize": 128 << 10,
    "hw.perflevel0.l2cachesize": 12 << 20,
    "hw.perflevel0.cpusperl2": 3,
    "hw.l1dcachesize": 64 << 10,  # these two are the efficiency cores'
    "hw.l2cachesize": 4 << 20,
}
INTEL_MAC = {"hw.l1dcachesize": 32 << 10, "hw.l2cachesize": 256 << 10, "hw.l3cachesize": 9 << 20}


@pytest.mark.parametrize(
    ("answers", "cores", "kibibytes"),
    [(M1_PRO, 6, [128, 4096, 12288]), (INTEL_MAC, os.cpu_count(), [32, 256, 9216])],
)
def test_macos(monkeypatch, answers, cores, kibibytes):
    monkeypatch.setattr(limits, "SYSTEM", "darwin")
    monkeypatch.setattr(limits, "_sysctl", lambda name: answers.get(name, 0))
    assert limits.usable_cores() == cores
    assert limits.data_caches() == {level: n << 10 for level, n in enumerate(kibibytes, 1)}
