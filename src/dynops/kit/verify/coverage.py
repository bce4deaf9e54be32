"""Which lines, branches and loops of an author's kernels have run.

A second build of each kernel sets a flag at every *site* that it passes. Only what the tracer
compiles has sites, so lines that constants rule out have none. Nor have those that lead to `raise`.
"""

import ast
import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import NamedTuple

from llvmlite import ir

from dynops.compiler import pointers
from dynops.compiler.joins import Predecessor, Variables
from dynops.compiler.kernel import Routine
from dynops.compiler.places import SourceLine
from dynops.compiler.source import definition
from dynops.compiler.tiles.arguments import Signature
from dynops.compiler.tiles.faults import Faults
from dynops.compiler.tiles.flow import Variable, counter, pointer
from dynops.compiler.tiles.kernel import Compiled
from dynops.compiler.tiles.tracing import TileTracer
from dynops.compiler.tracer import Event
from dynops.core.device import Device, host_device
from dynops.core.operator import Case, OpDef
from dynops.core.target import host_target
from dynops.kit.define.devices import Profile
from dynops.kit.verify.calls import checked, random_inputs, run_over
from dynops.kit.verify.retracing import retraced, traced

NOT_COMPILED = Compiled(Routine(0, print), Faults([]), [])


class Site(NamedTuple):
    """A line that runs, a side of a run-time branch, or a loop's second turn."""

    place: SourceLine
    event: Event


Flags = defaultdict[Site, ctypes.Array[ctypes.c_uint8]]  # of each pair, the second is the flag


class _Flagging(TileTracer):
    """Traces a kernel with its flags, and notes its sites and its functions."""

    def __init__(self, kernel: Callable[..., object], flags: Flags) -> None:
        super().__init__(kernel, host_target())
        self.sites, self.functions, self._flags = set[Site](), set[FunctionType](), flags
        self.traced = set[SourceLine]()
        self._straight = list[Site]()  # the sites since the last branch, which a `raise` cancels
        self._has_turned = dict[SourceLine, Variable]()

    def syntax_of(self, function: FunctionType) -> ast.FunctionDef:
        self.functions.add(function)
        return super().syntax_of(function)

    def _settle(self) -> None:
        """Count the sites since the last branch, now that no `raise` can cancel them."""
        self.sites.update(self._straight)
        self._straight.clear()

    def mark(self, event: Event, place: SourceLine) -> None:
        self.traced.add(place)
        if event == "loop":
            self._has_turned[place] = counter(0)
            return
        if event != "line":
            self._settle()
        self._straight.append(site := Site(place, event))
        which = self._has_turned[place].get() if event == "turn" else 1
        flag = pointer(which + ctypes.addressof(self._flags[site]))
        pointers.store(flag.ir, ir.IntType(8)(1), checked=False)
        if event == "turn":
            self._has_turned[place].set(1)

    def join(self, predecessors: Sequence[Predecessor]) -> Variables:
        self._settle()
        return super().join(predecessors)

    def require(self, holds: object, message: str) -> None:
        if not isinstance(holds, self.scalar) and not holds:
            self._straight.clear()
        super().require(holds, message)


class _Build(NamedTuple):
    """A kernel with flags, for one signature."""

    sites: set[Site]
    compiled: Callable[[], Compiled]


class Coverage:
    """The sites that an operator's kernels have, and those that verified cases have reached."""

    def __init__(self, operator: OpDef, profile: Profile | None, seed: int) -> None:
        self.sites, self.reached = set[Site](), set[Site]()
        self.functions = set[FunctionType]()  # the kernels and their helpers
        self.traced = set[SourceLine]()  # their lines that were compiled
        self._flags: Flags = defaultdict(ctypes.c_uint8 * 2)
        self._builds, self._seed = dict[object, _Build](), seed
        self._has_run, self._latest = list[_Build](), list[_Build]()
        self._dry = retraced(operator, self._only_trace, profile)
        self._flagging = retraced(operator, lambda *key: self._builds[key].compiled(), profile)

    @property
    def missing(self) -> set[Site]:
        return self.sites - self.reached

    def _only_trace(self, function: FunctionType, signature: Signature, host: Device) -> Compiled:
        """Stand in for the compiler: trace a kernel once, and note its sites."""
        if (key := (function, signature, host)) not in self._builds:
            tracer = _Flagging(function, self._flags)
            self._builds[key] = _Build(tracer.sites, traced(tracer, signature, host))
            self.sites |= tracer.sites
            self.functions |= tracer.functions
            self.traced |= tracer.traced
        self._latest.append(self._builds[key])
        return NOT_COMPILED

    def sites_of(self, case: Case) -> set[Site]:
        """The sites of a case's kernels, which from now on count. Nothing is compiled or run."""
        self._latest = []
        self._dry.implementation("cpu").tiling(*checked(self._dry, case), host_device(1))
        return set[Site]().union(*(build.sites for build in self._latest))

    def gain(self, case: Case) -> set[Site]:
        """The missing sites that a case reaches.

        A branch or a loop that an earlier build has too is not worth compiling another.
        """
        hoped = self.sites_of(case) - self.reached
        if any(build not in self._has_run for build in self._latest):
            offered = set[Site]().union(*(build.sites for build in self._has_run))
            hoped = {site for site in hoped if site.event == "line" or site not in offered}
        if not hoped:
            return set()
        self._has_run += [build for build in self._latest if build not in self._has_run]
        for flag in self._flags.values():
            flag[1] = 0
        run_over(self._flagging, case, random_inputs(self._flagging, case, self._seed), 1)
        return {site for site in self.missing if self._flags[site][1]}


def statements_of(functions: Iterable[FunctionType]) -> set[SourceLine]:
    """The line of each statement in some functions."""
    return {
        SourceLine(function.__code__.co_filename, node.lineno)
        for function in functions
        for statement in definition(function).body
        for node in ast.walk(statement)
        if isinstance(node, ast.stmt) and not isinstance(node, ast.Raise)
    }
