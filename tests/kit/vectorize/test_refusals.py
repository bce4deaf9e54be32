"""What cannot be traced is refused, with the user's own line and what to write instead."""

import cProfile
import gc
import importlib
import itertools
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dynops
from dynops.compiler.items.purity import run_purely
from dynops.compiler.items.recording import current_trace
from dynops.compiler.items.tracing import Item, trace_function
from dynops.compiler.items.watching import Watch
from tests.kit.vectorize.support import assert_close, normal
from tests.support import python

MODULES = "contextlib datetime dynops logging math os random secrets time"
IMPURE = "pass the values in as arguments"
COPY = "Write to a .copy()"
FILL = "np.zeros_like(x)"
DYNAMIC = "out of dynamic="


def assert_refused(body, advice, tmp_path, **scope):
    """Run lines on a vector x and a sequence t. The last, or one that ends in #, is at fault."""
    lines = body.split("\n")
    source = "\n    ".join(["def function(x, t):", *lines, "return x.sum()"])
    path = tmp_path / "user.py"
    path.write_text(source)
    scope |= {name: importlib.import_module(name) for name in MODULES.split()}
    scope |= {"__name__": "user", "np": np, "path": path}
    exec(compile(source, path, "exec"), scope)
    function = dynops.vectorize(scope["function"], signature="(n),(t)->()", dynamic="t")
    with pytest.raises(dynops.Error) as caught:
        function(normal((4, 3)), normal((4, 5)))
    number = next((n for n, line in enumerate(lines) if line.endswith("#")), len(lines) - 1)
    message, _, place = str(caught.value).partition("\n")
    assert message.startswith("function: ")
    assert advice in message
    assert place == f'  File "{path}", line {number + 2}\n    {lines[number].strip()}'


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("if x[0] > 0: x = -x", "Use np.where"),
        ("while x[0] < 9: x = x * 2", "dynops.while_loop"),
        ("y = max(x[0], 0)", "np.maximum"),
        ("y = 0 < x[0] < 1", "&, |, ~"),
        ("y = math.sin(x[0])", "in place of math's"),
        ("y = float(x[0])", ".astype"),
        ("y = np.float32(x[0])", ".astype"),
        ("y = np.asarray(x)", "like="),
        ("y = np.array([[x[0]]])", "np.stack"),
        ("y = np.sum([x[0], x[1]])", "np.stack"),
        ("y = np.eye(3).dot(x)", "a @ b in place of a.dot(b)"),
        ("y = np.full(3, x[0], float)", FILL),
        ("np.zeros(3)[1] = x[0]", FILL),
        ("np.zeros(3)[:] = x", FILL),
        ("row = np.eye(3)[0]\nrow += x", "a = a + b in place of a += b"),
        ("y = np.eye(3)[x.argmax()]", "np.array(table, like=i[...])[i]"),
        ("y = [1, 2, 3][x.argmax()]", "np.array(table, like=i[...])[i]"),
        ("y = {x[0]: 1}", "key"),
        ("y = x[x > 0]", "np.where(mask, a, 0).sum()"),
        ("y = np.where(x > 0)", "np.where(mask, a, b)"),
        ("y = np.roll(x, x.argmax())", "only the first argument"),
        ("y = np.unique(x)", "np.unique cannot be applied"),
        ("y = x.view(int)", ".view cannot be applied"),
        ("y = x.sum(where=x > 0)", "'where'. Use np.where"),
        ("y = np.sqrt(x > 0)", ".astype(np.float32)"),
        ("y = np.arcsin(x + 1j)", "np.exp, np.log and np.sqrt"),
        ("y = x.ravel('K')", "Use 'C' or 'F'"),
        ("y = x * np.ma.ones(3)", "np.asarray"),
        ("y = x.copy()\ny[0] = x[0] + 1j", ".real"),
        ("y = x @ x[:2]", "the summed axes differ in length"),
        ("with contextlib.suppress(Exception):\n    y = bool(x[0]) #\ny = float(x[0])", "np.where"),
        ("def helper(y):\n    return math.exp(y) #\nhelper(x[0])", "in place of math's"),
        ("dynops.vectorize(np.add, signature='(n),(n)->(n)')(x, x[:1])", "but n is 3"),
        # Writes to arguments.
        ("x[0] = 1", COPY),
        ("x += 1", COPY),
        ("np.negative(x, out=x)", COPY),
        ("row = x.T.conj()[1:]\nrow *= 2", COPY),
        ("x[None][x.argmax() * 0][0] = 1", COPY),
        ("np.asarray(x, like=x)[0] = 1", COPY),
        ("x.astype(float, copy=False).sort()", COPY),
        # Dynamic axes.
        ("y = len(t)", "x.shape[0]"),
        ("y = [each for each in t]", "dynops.scan"),
        ("y = np.zeros(t.shape)", "like=x"),
        ("y = t[0]", DYNAMIC),
        ("y = t[::-1]", DYNAMIC),
        ("y = t[1:]", DYNAMIC),
        ("y = np.diff(t)", DYNAMIC),
        ("y = np.concatenate([t, t])", DYNAMIC),
        ("y = np.stack([t, x[:1]])", DYNAMIC),
        ("y = np.outer(t, t)", DYNAMIC),
        ("y = np.squeeze(t, 0)", DYNAMIC),
        ("y = np.broadcast_to(t, (1,))", DYNAMIC),
        ("y = x[:1].reshape(t.shape)", DYNAMIC),
        ("y = np.median(t)", DYNAMIC),
        ("y = t + x", DYNAMIC),
        ("y = t @ x[:1]", "the summed axes differ in length"),
        ("y = np.average(t, weights=x[:1])", "match neither"),
        ("y = x[:1].copy()\ny[:] = t", "lacks its dynamic axis"),
        # Loops.
        (
            "n = 0\ndef body(c):\n    nonlocal n\n    n += 1\n    return c + n\n"
            "dynops.while_loop(lambda c: c < 9, body, x[0])",
            "Put that in the carry",
        ),
        ("y = x.copy()\ndef step(c, s):\n    y[0] += s #\ndynops.scan(step, 0, t)", COPY),
        ("def step(c, s):\n    c += s #\ndynops.scan(step, x.copy(), t)", COPY),
        ("ys = []\ndynops.scan(lambda c, s: (c, ys.append(s)), 0, t) #\nx = ys[0]", "in the carry"),
        ("ks = iter(range(9))\ndynops.scan(lambda c, s: (c + next(ks), s), 0, t)", "in the carry"),
        ("ys = []\ndynops.vectorize(lambda s: ys.append(s) or s)(x)", "in the carry"),
        ("dynops.scan(lambda c, s: (c.append(s) or c, None), [0], t)", "Keep its structure"),
        ("dynops.scan(lambda c, s: c + s, 0, t)", "the carry, and a y or None"),
        ("dynops.scan(lambda c, s: ({'b': s}, None), {'a': 0}, t)", "Keep its structure"),
        ("dynops.scan(lambda c, s: (c + x, None), x[:1], t)", "Give init that shape"),
        ("dynops.scan(lambda c, s: (c + s, None), t, x)", "inside the body"),
        ("dynops.while_loop(lambda c: c > 0, lambda c: c - 1, x)", ".any() or .all()"),
        # Limits.
        ("y = np.zeros_like(x, shape=(10**6, 10**6))", "the limit is 524288"),
        ("y = np.tile(x, 10**4)\ny = np.outer(y, y)", "Make a long axis dynamic"),
        ("for _ in range(10**9): x = x + x", "write a long one with dynops.scan"),
    ],
)
def test_code_that_cannot_be_traced(body, advice, tmp_path):
    assert_refused(body, advice, tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        "x = x + np.random.normal()",
        "x = x + np.random.randint(1, 3) // 3",  # which is always 0
        "x = x + np.random.default_rng().integers(2)",
        "x = x + generator.integers(2)",
        "x = x + draw(size=3)",
        "x = x + legacy.rand()",
        "x = x + random.random()",
        "x = x * random.choice([1, -1])",
        "x = x + own.gauss(0, 1)",
        "x = x + secrets.randbelow(2)",
        "x = x + os.urandom(1)[0]",
        "x = x + time.time()",
        "x = x + datetime.date.today().year",
        "x = x + len(os.getcwd())",
        "print(x)",
        "logging.getLogger('user').debug('step')",
        "x = x + len(open(path).read())",
        "x = x + len(path.read_text())",
        "x = x + np.fromfile(path, 'u1')[0]",
        "x = x + next(counter)",
        "global calls\ncalls += 1",
        "history.append(1)",
        "history[0] = x",
        "buffer[0] += 1",
        "def helper():\n    return 1\nhistory[0] += helper()",
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_impure_code(body, tmp_path):
    generators = {"generator": np.random.default_rng(0), "draw": np.random.default_rng(0).normal}
    generators |= {"legacy": np.random.RandomState(0), "own": random.Random(0)}
    state = {"counter": itertools.count(), "calls": 0, "history": [0], "buffer": np.zeros(2)}
    assert_refused(body, IMPURE, tmp_path, **generators, **state)


@pytest.mark.parametrize(
    ("module", "body", "advice"),
    [
        ("scipy.linalg", "y = library.expm(np.diag(x))", "such as SciPy"),
        ("scipy.special", "y = library.erf(x)", "the ufunc erf cannot be applied"),
        ("scipy.stats", "x = x + library.bernoulli.rvs(0.5)", IMPURE),
        ("torch", "x = x + library.randint(2, ()).item()", IMPURE),
        ("torch", "x = x * library.ones(3)", "Pass it as an argument"),
    ],
)
def test_other_libraries(module, body, advice, tmp_path):
    assert_refused(body, advice, tmp_path, library=pytest.importorskip(module))


def test_results_that_are_no_arrays():
    for function in (lambda x: None, lambda x: {"x": x}):
        with pytest.raises(TypeError, match="Return an array, or a tuple of arrays"):
            dynops.vectorize(function)(normal(3))


def test_an_array_that_outlives_its_trace():
    kept = []
    with pytest.raises(TypeError, match=IMPURE):
        dynops.vectorize(lambda x: kept.append(x) or x)(normal(3))
    with pytest.raises(TypeError, match="left over from another call"):
        dynops.vectorize(lambda x: x + kept[0])(normal(3))


def test_a_profiler_and_a_debugger_go_on_working():
    def function(x):
        return x * 2

    def noisy(x):
        return x + np.random.normal()

    def run():
        assert_close(dynops.vectorize(function)(np.ones(3)), np.full(3, 2.0))
        with pytest.raises(TypeError, match=r"np\.random\.normal"):
            dynops.vectorize(noisy)(np.ones(3))
        function(1)

    def debugger(frame, event, _):
        if frame.f_code is function.__code__:
            seen.append((time.time(), repr(frame.f_locals)))
            return debugger
        return None

    with cProfile.Profile() as profile:
        run()
    assert function.__code__ in [entry.code for entry in profile.getstats()]
    for install, installed in (sys.settrace, sys.gettrace), (sys.setprofile, sys.getprofile):
        seen, earlier = [], installed()
        install(debugger)
        try:
            run()
            assert installed() is debugger
        finally:
            install(earlier)
        assert seen[-1][1] == "{'x': 1}"


def test_threads_trace_at_once_while_others_draw_random_numbers():
    def run(scale):
        def function(x):
            for _ in range(20):
                x = x * scale + 0.25
            return x

        np.random.normal(size=9999)
        assert_close(dynops.vectorize(function)(np.ones(3)), function(np.ones(3)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            [*pool.map(run, np.linspace(0.6, 0.9, 24).tolist())]
    finally:
        sys.setswitchinterval(interval)


def test_no_finaliser_can_run_until_the_last_of_two_overlapping_traces_ends():
    def traced(run):
        return run_purely(run, lambda _: None, Watch(abs))

    def second():
        meeting.wait()
        first.result()
        return gc.isenabled()

    meeting = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(1) as other:
        first = other.submit(traced, lambda: (meeting.wait(), meeting.wait()))
        meeting.wait()
        assert not traced(second)
    assert gc.isenabled()


def test_a_function_may_import_and_fill_caches():
    """A new process, in which NumPy's `inv` has yet to import ours."""
    script = """if True:
        import functools, numpy as np, dynops
        table = functools.cache(lambda: np.eye(2))
        def function(a):
            from statistics import fmean
            return np.linalg.inv(a + table()) * fmean([1, 3])
        assert dynops.vectorize(function, signature="(n,n)->(n,n)")(np.eye(2)).trace() == 2"""
    python("-c", script)


def test_ctrl_c_while_tracing_leaves_nothing_behind():
    """It comes at each start and end of a context manager or of a run, with its traceback kept."""

    def interrupt(frame, event, _):
        if frame.f_code.co_name not in ("__enter__", "__exit__", "_record", "run", "checked"):
            return None
        if event in ("call", "return") and next(countdown) == 0:
            raise KeyboardInterrupt
        return interrupt

    for chosen in itertools.count():
        countdown, earlier = itertools.count(chosen, -1), sys.gettrace()
        try:
            sys.settrace(interrupt)
            trace_function("f", lambda x: x + 1, [Item((), np.dtype("float32"))], ())
            break
        except KeyboardInterrupt:
            assert (sys.getprofile(), current_trace(), gc.isenabled()) == (None, None, True)
        finally:
            sys.settrace(earlier)
    assert chosen
