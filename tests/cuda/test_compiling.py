"""Compiles that fail or are interrupted, and machines on which Triton cannot build C."""

import signal
import threading
import types

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import build
from triton.runtime.errors import PTXASError

import dynops
from dynops.nn import product
from dynops.runtime.cuda import backend, compiling
from dynops.runtime.cuda.gpu import Gpu
from dynops.runtime.cuda.program import triton_errors

OPTIONS = {"enable_fp_fusion": False}


class Compiler:
    """A stand-in for Triton's compiler, and one kernel whose variants go by their size."""

    def __init__(self):
        def source(count, SIZE: tl.constexpr):
            pass

        self.kernel, self.started, self.launched = triton.JITFunction(source), [], []
        self.before = lambda size: None

    def __call__(self, source, **_):
        (size,) = source.constants.values()
        self.started.append(size)
        self.before(size)
        return types.SimpleNamespace(
            launch_metadata=lambda *_: None,
            run=lambda *_: self.launched.append(size),
            function=None,
            packed_metadata=None,
        )

    def compile(self, sizes):
        compiling.compile_kernels([(self.kernel, (5, size), OPTIONS) for size in sizes])

    def launch(self, size):
        self.kernel.run(5, size, grid=(1,), warmup=False, **OPTIONS)


@pytest.fixture
def compiler(monkeypatch):
    driver = types.SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.compiler, "compile", made := Compiler())
    return made


def test_each_variant_is_compiled_once_and_beside_the_others(compiler, monkeypatch):
    monkeypatch.setattr(compiling, "usable_cores", lambda: 3)
    meeting = threading.Barrier(3, timeout=60)
    compiler.before = lambda _: meeting.wait()
    compiler.compile([2, 4, 2, 8, 4])
    compiler.compile([8, 2])
    compiler.launch(4)
    assert (sorted(compiler.started), compiler.launched) == ([2, 4, 8], [4])


@pytest.mark.parametrize("failure", [PTXASError, KeyboardInterrupt])
def test_what_a_compile_left_undone_is_done_later(compiler, failure):
    def fail(size):
        if failure is KeyboardInterrupt and size == 4:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        elif size > 2:  # Ctrl-C ends ptxas too
            raise PTXASError

    sizes, compiler.before = [2, 4, 8, 16], fail
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    try:
        with pytest.raises(failure):
            compiler.compile(sizes)
    finally:
        signal.signal(signal.SIGINT, handler)
    compiler.before = lambda _: None
    compiler.launch(16)
    compiler.compile(sizes)
    compiler.started.clear()
    for size in sizes:
        compiler.launch(size)
    assert (compiler.started, compiler.launched) == ([], [16, *sizes])


def test_the_caller_may_be_compiling_kernels_of_its_own(compiler):
    with triton.AsyncCompileMode(None):
        compiler.compile([2, 4])
    assert sorted(compiler.started) == [2, 4]


def build_a_module():
    build.compile_module_from_src("#include <Python.h>\n", "launcher")


@pytest.fixture(params=["no compiler", "a wrong CC", "no headers"])
def no_c(request, monkeypatch, tmp_path):
    """Break the C compiler in one of three ways. Returns words of the error that follows."""
    monkeypatch.setitem(vars(triton.knobs.cache), "dir", str(tmp_path))
    monkeypatch.setattr(triton.knobs.build, "impl", None)
    monkeypatch.delenv("CC", raising=False)
    forget_compiler = getattr(getattr(build, "_find_compiler", None), "cache_clear", list)
    forget_compiler()
    request.addfinalizer(forget_compiler)  # noqa: PT021
    if request.param == "no compiler":
        monkeypatch.setenv("PATH", str(tmp_path))
        return "Failed to find C compiler"
    if request.param == "a wrong CC":
        monkeypatch.setenv("CC", "/absent/cc")
        return "/absent/cc"
    monkeypatch.setattr(build.sysconfig, "get_paths", lambda **_: {"include": str(tmp_path)})
    return ""


def assert_linear_falls_back(words):
    with pytest.warns(UserWarning, match=f"PyTorch's own product.*needs a C compiler.*{words}"):
        assert not product._opens.__wrapped__(0)


def test_a_driver_that_cannot_be_built(no_c, monkeypatch):
    monkeypatch.setattr(triton.runtime.driver, "_active", None)
    monkeypatch.setattr(
        type(triton.runtime.driver), "default", property(lambda _: build_a_module())
    )
    monkeypatch.setattr(Gpu, "current", lambda _: threading.Lock())
    monkeypatch.setattr(backend, "backend_for", lambda _: Gpu(0))
    with pytest.raises(dynops.Error, match=f"needs a C compiler.*headers.*{no_c}"):
        dynops.plan("logdet", dynops.Spec((2, 2), "float32"), device="cuda")
    assert_linear_falls_back(no_c)


def test_launchers_that_cannot_be_built(no_c, monkeypatch):
    """Triton 3.6 builds one for each kernel, and its driver may have come from the cache."""
    with (
        pytest.raises(dynops.Error, match=f"matmul: .*needs a C compiler.*{no_c}"),
        triton_errors("matmul"),
    ):
        build_a_module()
    driver = types.SimpleNamespace(utils=types.SimpleNamespace())
    monkeypatch.setattr(backend, "backend_for", lambda _: None)
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    assert_linear_falls_back(no_c)
    driver.utils.launch = print  # as in later releases, which build no launchers
    assert product._opens.__wrapped__(0)


def test_other_errors_are_not_blamed_on_the_c_compiler():
    with pytest.raises(RuntimeError, match=r"^out of memory$"), triton_errors("matmul"):
        raise RuntimeError("out of memory")
