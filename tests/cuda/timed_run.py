"""The pytest plugin of `make test-gpu`, for a GPU that is there only for a few minutes.

It runs the most informative tests first, prints each result as it comes, stops when its budget
is spent, and says what it left out. It needs xdist.
"""

import os
import signal
import time
from collections import Counter, defaultdict

import pytest

STARTED = time.monotonic()


def pytest_addoption(parser):
    parser.addoption("--seconds", type=float, required=True, help="the budget of time")
    parser.addoption("--rehearsal", action="store_true", help="do without a GPU")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Worker())
        return
    import torch  # not before tests/conftest.py has set up the environment

    if not (config.option.rehearsal or torch.cuda.is_available()):
        raise pytest.UsageError("PyTorch sees no GPU. REHEARSAL=1 uses the emulator.")
    config.pluginmanager.register(Controller(config))


def informative_first(items, needs_gpu):
    """Order tests in rounds, each of which takes one case from every test function.

    A function gives its first case, then those that only a GPU runs, then the rest. Cases that
    are far apart come before their neighbours, so that a table of operators is soon covered.
    Within a round the files take turns, so that workers compile different kernels.
    """
    files, ranks = defaultdict(lambda: defaultdict(list)), {}
    for item in items:
        files[item.path][item.originalname].append(item)
    for functions in files.values():
        for place, cases in enumerate(functions.values()):
            bits_reversed = {case: f"{index:020b}"[::-1] for index, case in enumerate(cases)}
            others = sorted(cases[1:], key=lambda case: (not needs_gpu(case), bits_reversed[case]))
            for turn, case in enumerate([cases[0], *others]):
                ranks[case] = turn, not needs_gpu(case), place
    return sorted(items, key=ranks.get)


class Worker:
    """The hooks of a process that runs tests."""

    has_failed = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """Drop the tests that a GPU would skip, in a rehearsal too, and order the others."""
        from tests.cuda.support import needs_emulator, needs_gpu, needs_interpreter

        def has(item, *marks):
            return any(each.mark in item.iter_markers() for each in marks)

        kept = [item for item in items if not has(item, needs_emulator, needs_interpreter)]
        items[:] = informative_first(kept, lambda item: has(item, needs_gpu))

    def pytest_runtest_logreport(self, report):
        self.has_failed |= report.failed

    def pytest_runtest_logfinish(self):
        """Have xdist replace this process if a kernel has faulted: every later call would fail."""
        from tests.cuda.support import GPU

        if self.has_failed:
            self.has_failed = False
            try:
                GPU.finish()
            except RuntimeError:
                os._exit(1)


class Controller:
    """The hooks of the process that hands out the tests and prints their results."""

    def __init__(self, config):
        self.config, self.collected, self.started, self.ended = config, [], set(), set()

    def say(self, text):
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        terminal.write_line(f"{time.monotonic() - STARTED:3.0f} s  {text}")
        terminal.flush()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self):
        seconds = self.config.option.seconds
        signal.signal(signal.SIGALRM, lambda *_: pytest.exit(f"the {seconds:g} seconds are spent"))
        signal.setitimer(signal.ITIMER_REAL, max(STARTED + seconds - time.monotonic(), 0.01))
        try:
            return (yield)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.config.option.tbstyle = "no"  # each failure has been shown already

    def pytest_xdist_node_collection_finished(self, ids):
        self.collected = ids

    def pytest_collectreport(self, report):
        if report.failed:
            self.say(f"ERROR {report.nodeid}\n{report.longreprtext}")

    def pytest_runtest_logstart(self, nodeid):
        self.started.add(nodeid)

    def pytest_runtest_logreport(self, report):
        if report.when != "call" and report.passed:
            return
        self.ended.add(report.nodeid)
        if report.failed:
            self.say(f"FAILED {report.nodeid}\n{report.longreprtext}")
        elif report.passed:
            self.say(f"passed {report.nodeid} ({report.duration:.1f} s)")

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self):
        """Drop pytest's own dots."""
        category, _, word = yield
        return category, "", word

    def pytest_terminal_summary(self, terminalreporter):
        for test in sorted(self.started - self.ended):
            terminalreporter.write_line(f"Still running at the end: {test}")
        left_out = [test for test in self.collected if test not in self.started | self.ended]
        if left_out:
            terminalreporter.write_line(f"Left out: {len(left_out)} of {len(self.collected)} tests")
        functions = Counter(test.partition("[")[0] for test in sorted(left_out))
        last_file = None
        for function, count in functions.items():
            file, _, name = function.partition("::")
            if file != last_file:
                terminalreporter.write_line(f"  {(last_file := file)}")
            terminalreporter.write_line(f"{count:7} of {name}")
