"""What Triton builds: kernels, on all cores at once, and its own modules, with a C compiler."""

import contextvars
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import triton
from triton import AsyncCompileMode
from triton.backends.driver import DriverBase
from triton.runtime import build

from dynops.core.errors import CompileError
from dynops.core.limits import usable_cores
from dynops.runtime.cuda.launch import JitFunction

# A kernel, with the arguments and the options that specialise it.
Variant = tuple[JitFunction, Sequence[object], Mapping[str, object]]


class _MissingKernels(AsyncCompileMode):
    """A mode in which Triton only lists the kernels that it would compile.

    Triton's own mode does not survive an error or Ctrl-C: 3.6 stays in it, and 3.9 leaves the
    unfinished kernels in its cache, where they fail a later launch.
    """

    def __init__(self) -> None:
        super().__init__(None)
        self.compilers: dict[str, Callable[[], object]] = {}
        self.keepers: dict[str, list[Callable[[object], None]]] = {}  # each caches the result

    def submit(
        self, key: str, compile: Callable[[], object], keep: Callable[[object], None], *_: object
    ) -> None:
        self.compilers[key] = compile
        self.keepers.setdefault(key, []).append(keep)

    def find(self, variants: Sequence[Variant]) -> None:
        with self:
            for kernel, arguments, options in variants:
                kernel.run(*arguments, grid=(1,), warmup=True, **options)


def compile_kernels(variants: Sequence[Variant]) -> None:
    """Compile, for the current GPU and in parallel, the variants that Triton does not yet have.

    After an error or Ctrl-C no more of them are started, and a later call compiles the rest.
    """
    missing = _MissingKernels()
    # The mode is a context variable, and Triton refuses a second one beside the caller's own.
    contextvars.Context().run(missing.find, variants)
    pool = ThreadPoolExecutor(usable_cores())
    try:
        futures = {key: pool.submit(compile) for key, compile in missing.compilers.items()}
        for key, future in futures.items():
            for keep in missing.keepers[key]:
                keep(future.result())
    finally:
        pool.shutdown(cancel_futures=True)


def is_from_c_build(error: BaseException) -> bool:
    """Whether an error arose while Triton built a C module. Its class does not tell."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals is vars(build) for frame, _ in frames)


def describe_c_build(error: BaseException) -> str:
    """Say what Triton needs to build a C module, and how the build failed."""
    return (
        "Triton cannot build its launcher, for which it needs a C compiler (gcc, clang or $CC) "
        f"and Python's headers (python3-dev). {type(error).__name__}: {error}"
    )


def started_driver() -> DriverBase:
    """Triton's driver. Its first use builds a C module, and looks for the GPU's own library."""
    try:
        return triton.runtime.driver.active
    except Exception as error:
        if is_from_c_build(error):
            raise CompileError(describe_c_build(error)) from error
        raise CompileError(f"Triton cannot start its driver: {error}") from error


def check_launchers() -> None:
    """Raise `CompileError` if Triton could not launch a kernel that is not in its cache.

    Triton 3.6 builds a launcher for each kernel. Its driver does not prove that it can, since
    that module may come from the cache.
    """
    if hasattr(started_driver().utils, "launch"):  # one launcher serves all kernels
        return
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <Python.h>\n")
        try:
            build._build(source.stem, str(source), folder, [], [], [], [])
        except Exception as error:
            raise CompileError(describe_c_build(error)) from error
