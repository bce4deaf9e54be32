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
