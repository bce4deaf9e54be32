"""Plans, streams, pickles and loading, and what happens when a captured value changes."""

import copy
import functools
import gc
import pickle
import textwrap
import weakref

import numpy as np
import pytest

import dynops
from dynops import Spec
from tests.kit.vectorize.steps import arguments, smoothed, solved
from tests.support import assert_same_bits, python


def test_a_plan_from_specs_explains_itself_and_runs_on_a_stream():
    xs, rate = arguments(smoothed)
    plan = dynops.plan(smoothed, Spec(xs.shape, "float32"), rate=Spec(2, "float32"))
    assert plan.outputs == (Spec((21, 19, 2), "float32"), Spec(2, "float32"))
    for words in ("smoothed(xs=Spec((21, 19, 2)", "1. shared", "2. items", "3. sum", "sums"):
        assert words in plan.explain()
    with dynops.Stream() as stream:
        event = plan.launch(xs, rate[0], stream=stream)
    for found, expected in zip(event.result(), smoothed(xs, rate[0]), strict=True):
        assert_same_bits(found, expected)
    with pytest.raises(dynops.Error, match="the plan was made for"):
        plan.run(xs[1:], rate[0])


def test_a_plan_takes_any_python_number_in_the_place_of_one():
    function = dynops.vectorize(lambda x, y: (x * y, x > y))
    plan = dynops.plan(function, Spec(3, "float32"), 1.0)
    product, mask = plan.run(np.arange(3, dtype="float32"), 1.5)
    assert (product.dtype, product.tolist(), mask.tolist()) == ("f4", [0, 1.5, 3], [0, 0, 1])


def test_a_stream_reports_a_failing_item():
    a, b, scale = arguments(solved)
    a[7] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"item \[7\]"), dynops.Stream() as stream:
        dynops.plan(solved, a, b, scale).launch(a, b, scale, stream=stream)


def test_a_call_sees_a_changed_value_and_an_old_plan_refuses():
    weights, x = np.ones(3), np.arange(3.0)
    function = dynops.vectorize(lambda x: x @ weights, signature="(n)->()")
    plan = dynops.plan(function, x)
    assert function(x) == plan.run(x) == 3
    weights = np.ones(3)  # another array, but the same function
    assert plan.run(x) == 3
    weights[2] = 5
    with dynops.Stream() as stream:
        for use in (plan.run, functools.partial(plan.launch, stream=stream)):
            with pytest.raises(dynops.Error, match="has changed since this plan"):
                use(x)
    assert function(x) == dynops.plan(function, x).run(x) == 11


def test_a_cache_that_the_function_fills_is_no_change():
    table = {}

    def ramp(x):
        if len(x) not in table:
            table[len(x)] = np.arange(len(x))
        return x * table[len(x)]

    function = dynops.vectorize(ramp, signature="(n)->(n)")
    plans = [dynops.plan(function, np.ones(n)) for n in (2, 3)]
    assert [plans[n].run(np.ones(n + 2)).tolist() for n in (0, 1)] == [[0, 1], [0, 1, 2]]


def test_a_function_that_nothing_holds_is_freed():
    function = dynops.vectorize(lambda x: x + 1)
    dynops.plan(function, np.ones(2))
    alive = weakref.ref(function)
    del function
    gc.collect()
    assert alive() is None


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness
        self.force = dynops.vectorize(self.force_of_one)

    def force_of_one(self, x):
        return -self.stiffness * x

    @staticmethod
    @dynops.vectorize
    def energy(x):
        return x * x / 2


halved = dynops.vectorize(lambda x: x / 2)


def test_pickles_and_copies():
    for variable in (solved, halved):
        assert pickle.loads(pickle.dumps(variable)) is variable
    assert pickle.loads(pickle.dumps(Spring.energy))(3.0) == 4.5
    assert pickle.loads(pickle.dumps(dynops.vectorize(np.hypot)))(3.0, 4.0) == 5
    spring = Spring(2.0)
    assert spring.force(1.0) == -2
    for other in (pickle.loads(pickle.dumps(spring)), copy.deepcopy(spring)):
        other.stiffness = 3.0
        assert (other.force(1.0), spring.force(1.0)) == (-3, -2)
    a, b, _ = arguments(solved)
    again = pickle.loads(pickle.dumps(dynops.plan(solved, a, b, 2.0)))
    assert_same_bits(again.run(a, b, 2.0)[0], solved(a, b, 2.0)[0])


def test_pickles_reach_another_process(tmp_path):
    pytest.importorskip("cloudpickle")
    (tmp_path / "mine.py").write_text("import dynops\ndouble = dynops.vectorize(lambda x: 2 * x)")
    script = """
        import pickle, cloudpickle, numpy as np, dynops
        OFFSET = 1.0

        @dynops.vectorize(signature="(n)->()")
        def total(x, *, power=2):
            return (x**power).sum() + OFFSET

        x = np.arange(3.0)
        assert pickle.loads(pickle.dumps(total))(x) == total(x) == 6
        functions = total, dynops.vectorize(lambda x: x + OFFSET), dynops.load("mine.py:double")
        with open("sent", "wb") as file:
            cloudpickle.dump([(f, dynops.plan(f, x).run) for f in functions], file)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    python(tmp_path / "script.py", cwd=tmp_path)
    done = python(f"""
        import pickle, numpy as np
        with open({str(tmp_path / "sent")!r}, "rb") as file:
            print(*(f(np.arange(3.0)).sum() for pair in pickle.load(file) for f in pair))
    """)
    assert done.stdout == "6.0 6.0 6.0 6.0 6.0 6.0\n"


def test_loading_by_path(tmp_path):
    lines = [f"{name} = dynops.vectorize(lambda x, y: x {op} y)" for name, op in ("a+", "b*")]
    (path := tmp_path / "two.py").write_text("\n".join(["import dynops", *lines]))
    x = np.full(2, 3, "float32")
    assert dynops.load(f"{path}:a")(x, 2).tolist() == [5, 5]
    assert_same_bits(dynops.plan(f"{path}:b", x, 2.0).run(x, 2.0), x * 2)
    with pytest.raises(dynops.Error, match=r"two.py:a or .*two.py:b"):
        dynops.load(path)
