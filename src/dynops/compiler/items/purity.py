"""Finding what a function does besides computing its results, and the user's line that does it."""

import contextlib
import gc
import sys
import threading
import traceback
import types
from collections.abc import Callable
from typing import TypeVar

from dynops.compiler.items.watching import Watch, is_users
from dynops.compiler.places import SourceLine
from dynops.core.forking import hold_across_fork

T = TypeVar("T")

# The modules whose functions only compute, and from their arguments alone; and the debugger.
PURE_MODULES = """abc bisect builtins cmath collections contextlib copy dataclasses decimal dynops
    enum fractions functools heapq importlib itertools json math numbers numpy operator pdb re
    scipy statistics string struct types typing weakref"""
IMPURE_PARTS = {"random", "npyio", "_npyio_impl", "memmap", "io"}  # of NumPy and SciPy
IMPURE_NAMES = {"print", "input", "open", "id", "exec", "eval", "globals", "fromfile", "tofile"}

_PAUSING = hold_across_fork(threading.RLock())
_pauses: list[bool] = []  # for each pause in force, whether the collector was running before it


def _is_written_by_user(frame: types.FrameType) -> bool:
    """Whether a frame runs the user's own source, and not code that a library has generated."""
    return is_users(frame.f_globals.get("__name__")) and frame.f_code.co_filename != "<string>"


def users_line(error: BaseException | None = None) -> SourceLine | None:
    """The innermost of the traced function's own lines that is running, or that raised an error.

    An installed package that it calls is passed over.
    """
    frames: list[tuple[str, SourceLine]] = []  # each with its package, innermost first
    stack = traceback.walk_stack(sys._getframe())
    for frame, line in reversed([*traceback.walk_tb(error.__traceback__)]) if error else stack:
        module = str(frame.f_globals.get("__name__"))
        if frames and module == "dynops.compiler.items.tracing":
            break
        if _is_written_by_user(frame):
            frames.append((module.partition(".")[0], SourceLine(frame.f_code.co_filename, line)))
    own = (x for package, x in frames if package == frames[-1][0] or "-packages" not in x.file)
    return next(own, None)


def _is_pure(module: str, name: str) -> bool:
    """Whether a function, given by its module and name, only computes."""
    package, *parts = module.lstrip("_").split(".")
    if package in ("builtins", "numpy", "scipy"):
        return name not in IMPURE_NAMES and IMPURE_PARTS.isdisjoint(parts)
    return package in PURE_MODULES.split() or is_users(module)


def _without_collection(run: Callable[[], T]) -> T:
    """Run a function while the garbage collector, which all threads share, is paused."""
    # Ctrl-C is raised after calls, so the pause starts inside `try`, and its end calls `gc` first.
    is_paused = False
    try:
        with _PAUSING:
            _pauses.append(gc.isenabled())
            is_paused = True
            gc.disable()
        return run()
    finally:
        if is_paused:
            with _PAUSING:
                if _pauses[-1]:  # only the first pause can have found it running
                    gc.enable()
                del _pauses[-1]


def run_purely(run: Callable[[], T], report: Callable[[str], object], watch: Watch) -> T:
    """Run a function, and report each call from the user's code to a library's that is not pure.

    It is no context manager, because Ctrl-C can skip the exit of one and leave the hook in place.
    """

    def check(frame: types.FrameType, event: str, called: types.BuiltinFunctionType) -> None:
        caller = frame.f_back if event == "call" else frame if event == "c_call" else None
        if not (caller and is_users(caller.f_globals.get("__name__"))):
            return
        if event == "call":
            module, name = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        else:
            owner = called.__self__ if isinstance(called.__self__, type) else type(called.__self__)
            module, name = called.__module__ or owner.__module__, called.__name__
        # An iterator cannot be watched, so `next` may be taking from one that is captured.
        if not _is_pure(module, name) or (name == "next" and not watch.is_complete):
            report(f"{module.lstrip('_')}.{name}".removeprefix("builtins."))

    def checked() -> T:
        earlier = sys.getprofile()
        try:
            sys.setprofile(check)
            return run()
        finally:
            sys.setprofile(None)  # at once, since Ctrl-C could cut the next line short
            getattr(earlier, "enable", lambda: sys.setprofile(earlier))()  # cProfile is no function

    return _without_collection(checked)  # a collection would run other objects' finalisers


def watch_with_generator(function: object) -> Watch:
    """Watch what a function can reach, and NumPy's global generator if it may draw from that.

    Otherwise the generator is left out, since another thread may be drawing from it.
    """
    watch, module = Watch(function), sys.modules.get("numpy.random")
    may_draw = module and watch.names & {"random", "rvs"}
    return Watch(function, module.get_state.__self__) if module and may_draw else watch


def line_that_changes(watch: Watch, run: Callable[[], object]) -> SourceLine | None:
    """Run a function, and find the first of the user's lines that changes what is watched."""
    place: SourceLine | None = None

    def follow(frame: types.FrameType, event: str, _: object) -> Callable[..., object] | None:
        nonlocal place
        if not _is_written_by_user(frame) or watch.has_changed():
            return None
        running = frame.f_back if event == "return" else frame
        if running and _is_written_by_user(running):
            place = SourceLine(running.f_code.co_filename, running.f_lineno)
        return follow

    earlier = sys.gettrace()
    try:
        sys.settrace(follow)  # type: ignore[arg-type]
        with contextlib.suppress(Exception):
            run()
    finally:
        sys.settrace(earlier)
    return place if watch.has_changed() else None
