"""Code as people write it, and the corners in which a trace could silently differ from NumPy."""

import contextlib
import dataclasses
import functools
import math

import numpy as np
import pytest

import dynops
from tests.kit.vectorize.support import assert_close, check, definite, needs_numpy_2, normal


@dataclasses.dataclass(frozen=True)
class Belief:
    mean: np.ndarray
    covariance: np.ndarray


@dataclasses.dataclass
class Tracker:
    dt: float
    noise: np.ndarray

    @functools.cached_property
    def motion(self):
        return np.kron([[1, self.dt], [0, 1]], np.eye(2))

    def step(self, belief, z):
        x, p = self.motion @ belief.mean, np.dot(self.motion, belief.covariance).dot(self.motion.T)
        p[np.diag_indices_from(p)] += 0.01
        gain = p[:, :2] @ np.linalg.inv(p[:2, :2] + self.noise)
        x += gain @ (z - x[:2])
        return Belief(x, p - gain @ p[:2]), x

    def run(self, zs, x, *, spread):
        last, means = dynops.scan(self.step, Belief(x, spread * np.eye(4)), zs)
        assert means[:, :2].shape == zs.shape
        return means, np.linalg.slogdet(last.covariance).logabsdet


def test_a_filter_of_dataclasses_methods_and_a_partial():
    run = functools.partial(Tracker(0.1, definite((2, 2))).run, spread=2)
    check(run, normal((5, 7, 2)), normal((5, 4), seed=1), dynamic=7)


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __rmul__(self, scale):
        return Vector(scale * self.x, scale * self.y)


def test_geometry_physics_and_statistics():
    def function(points, q):
        w, *axis = q / np.linalg.norm(q)
        twice = 2 * np.cross(axis := np.stack(axis), points)
        turned = points + w * twice + np.cross(axis, twice)
        gaps = np.linalg.norm(points[:, None] - points, axis=-1)
        inverse = np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 0)
        pairs = gaps[np.triu_indices(len(points), k=1)]
        labels = points.argmax(axis=1)
        steering = np.exp(-2j * math.pi * points @ axis)
        return (
            *(turned, inverse, sum(4 * (r**-12 - r**-6) for r in pairs) / 10**23),
            *(points[np.arange(len(points)), labels], np.cov(points, rowvar=False)),
            *(np.pad(q, (1, 2), "reflect"), np.clip(turned, 0, None, out=twice), twice),
            *(abs(steering.conj() @ steering) ** 2, (w * Vector(1, q[1])).y),
        )

    check(function, normal((6, 5, 3)), normal((6, 4), seed=1))


def test_results_share_memory_exactly_where_numpys_do():
    same = (
        *(lambda b: b.conj(), np.conj, lambda b: +b, lambda b: b**1, np.real, np.nan_to_num),
        *(lambda b: np.asarray(b, like=b), lambda b: np.array(b, like=b), np.copy, np.round),
        *(lambda b: b.astype(float, copy=False), lambda b: b.astype(float), np.squeeze, np.ravel),
        *(lambda b: b.flatten(), lambda b: b[:, 0].ravel(), lambda b: b.T.reshape(-1), np.flip),
        *(lambda b: b.take(0, axis=0), lambda b: b[[0]], lambda b: np.einsum("ij->ji", b)),
        *(lambda b: b.sum(()), lambda b: b.prod(()), lambda b: b[:1].cumsum(0)),
        *(lambda b: b.clip(None, 9), lambda b: np.diff(b, 0), lambda b: np.concatenate([b])),
    )

    def function(a):
        copies = [a.copy() for _ in same]
        for b, make in zip(copies, same, strict=True):
            made = make(b)
            made += 1
        chosen = alias = np.where(a[0, 0] > 0, a[0, 1], 0)
        alias += 1
        return np.stack(copies), chosen

    check(function, normal((3, 2, 2)), ulps=0)


def test_a_traced_index_gives_a_view():
    def function(a, i, j):
        b = a.copy()
        row, column, element = b[i], b[:, j], b[i][j]
        row += 1
        b[j][i][0] = 7
        b[0] *= 2
        element[1:] -= 3
        b[j] += column
        c = a.copy()
        c[0], c[i] = c[i], c[0]  # which is no swap
        return b, row, column, element, c

    i, j = np.indices((3, 3)).reshape(2, -1) - 1
    check(function, normal((9, 3, 3, 2)), i, j, ulps=0)


@needs_numpy_2
def test_python_numbers_stay_weak_exactly_where_they_do_in_numpy():
    def function(x, i, dt, n):
        return (
            *((dt > 0) * 1.5 * x, (dt > 0) + (n > 0), round(dt, 1) * x, round(x) * i, -dt * x),
            *(np.sqrt(dt) * x, np.clip(dt, 0, x), np.select([x > 1, x > 0], [x, 1.5]), abs(n) * i),
            *(np.where(x > 0, dt, x), np.dot(x, dt), np.multiply.outer(x, dt), np.sum(n) * i),
            *(i * n, i < 300 * n, n // 2 * x, np.isclose(i.astype("u1"), 3), np.mean(i, dtype="f")),
        )

    x, i = normal(9, "float32"), normal(9, "int8")
    expected = zip(*(function(*pair, 0.25, 3) for pair in zip(x, i, strict=True)), strict=True)
    for found, own in zip(dynops.vectorize(function)(x, i, 0.25, 3), expected, strict=True):
        assert_close(found, np.array(own))


def test_large_integers_compare_exactly():
    u, i = np.array([2**63, 2**62 + 1, 2**62, 0], "u8"), np.array([2**63 - 1, 2**62, 2**62, -1])
    found = dynops.vectorize(lambda u, i: (u > i, u == 2**62 + 1, i < 2**63, u ^ 2**63))(u, i)
    assert np.array(found[:3]).tolist() == [[1, 1, 0, 1], [0, 1, 0, 0], [1, 1, 1, 1]]
    assert found[3].tolist() == [x ^ 2**63 for x in u.tolist()]


def test_complex_functions_at_zeros_and_infinities():
    def agree(function, *pairs):
        z = np.array([complex(*pair) for pair in pairs])
        found = dynops.vectorize(function)(z)
        with np.errstate(all="ignore"):
            for own, other in zip(found, function(z), strict=True):
                np.testing.assert_allclose(own.view(float), other.view(float), 1e-15)

    inf = math.inf
    edges = (0, 0), (-0.0, 0), (-4, 0), (-4, -0.0), (999, 0), (-999, 0), (inf, 0), (-inf, 0)
    agree(
        lambda z: (np.exp(z), np.sqrt(z), np.log(z), np.cosh(z), np.sinh(z), (1 + 2j) / z), *edges
    )
    agree(
        lambda z: (np.sqrt(z), np.log(z)), (1, inf), (-inf, -inf), (math.nan, inf), (1e300, 1e300)
    )


def test_a_dynamic_axis_changes_no_dtype_and_is_no_length_of_one():
    def function(x, w):
        y = np.zeros_like(w, shape=x.shape)
        y[:, 0], y[..., 1:] = w, x[:, :2]
        return (
            *(x.var(0), x.std(ddof=1), x.mean(1), np.average(x, 0, w * w), np.cov(x.T), y),
            *(x.cumsum(1), x.prod(1), np.cos(w).prod(), np.squeeze(x[:, :1, None]), x.argmin(0)),
            *(np.arange(w.shape[0], like=w) @ x, np.ones_like(x).sum(0), np.sort(x), (x > 9).all()),
            *(
                np.broadcast_to(w[:, None], x.shape),
                np.einsum("ti,t->", x, w),
                x[:, x.sum(0).argmax()],
            ),
        )

    check(
        function, normal((5, 7, 3), "float32"), normal((5, 7), "float32", 1), dynamic=7, ulps=2**8
    )


def test_vectorized_functions_inside_another_at_any_batch():
    def pair(v, scale):
        return np.sqrt(v @ v) * scale, v * scale

    def both(make):
        inner = make(pair, signature="(n),()->(),(n)")
        centred = make(lambda x: x - x.mean(), signature="(t)->(t)")

        def function(points, grid):
            return (
                *(
                    *inner(points, 2.0),
                    *inner(grid[:, None], grid.T[:1]),
                    *inner(grid[0], grid[0, 0]),
                ),
                *(inner(points[:, None], grid[:2, 0])[0], inner(points[None], grid[:2, :1])[0]),
                centred(points.T),
            )

        return function

    arrays = normal((4, 7, 3)), normal((4, 90, 3), seed=1)
    signature = "(t,n),(m,n)->(t),(t,n),(m,m),(m,m,n),(),(n),(t,k),(k,t),(n,t)"
    found = dynops.vectorize(both(dynops.vectorize), signature=signature, dynamic="t")(*arrays)
    for own in zip(
        found, np.vectorize(both(np.vectorize), signature=signature)(*arrays), strict=True
    ):
        assert_close(*own)


def test_an_inner_function_keeps_its_summed_and_its_check():
    total = dynops.vectorize(lambda x: x > 0, summed=0)
    inverse = dynops.vectorize(np.linalg.inv, signature="(n,n)->(n,n)", check=False)
    outer = dynops.vectorize(
        lambda a: (total(a), total(a[:0]), inverse(a)), signature="(n,n)->(),(),(n,n)"
    )
    count, none, inverses = outer(np.ones((3, 2, 2)))
    assert (count.tolist(), none.tolist()) == ([4] * 3, [0] * 3)
    assert not np.isfinite(inverses).any()


def test_gradients_at_ties_and_zeros_are_pytorchs():
    torch = pytest.importorskip("torch")

    def terms(xp, x):
        z = x[0] + 1j * x[1]
        return (
            *(xp.linalg.norm(x), xp.linalg.norm(x, 1), xp.linalg.norm(x, 3), x.prod()),
            *(xp.logaddexp(x[0], x[1]), xp.sinc(x[0]), abs(z), xp.angle(z), xp.exp(z).imag),
            *(xp.amax(x), xp.maximum(x[0], x[1]), xp.fmin(x[0], x[1]), xp.hypot(x[0], x[1] + 1)),
            *(xp.cumprod(x, 0)[-1], x[0] ** 2, x[0] ** 0, xp.nan_to_num(x[0]), (1 / (z + 1j)).real),
        )

    x = torch.tensor([[0, 0, 0], [1, 1, 1], [0, 2, -2]], dtype=torch.float64)
    ours = dynops.vectorize(lambda x: np.stack(terms(np, x)), signature="(n)->(k)")
    found = torch.autograd.functional.jacobian(lambda x: ours(x).sum(0), x)
    expected = [
        torch.autograd.functional.jacobian(lambda x: torch.stack(terms(torch, x)), own) for own in x
    ]
    np.testing.assert_allclose(found, torch.stack(expected, 1), atol=1e-14)


def test_rarer_spellings_of_arguments():
    def function(x):
        copied = np.zeros_like(x, np.uint8)
        np.copyto(copied, 7)
        np.copyto(copied[0], x[0] > 0)
        np.copyto(copied[1], abs(x[1]), casting="unsafe")
        return (
            *(np.take(x, [True, False, True], 0), np.take(x, x[0, 0] > 0, 1), copied),
            *(np.median(x, (0, -1)), np.median(x, (0, 1, 2)), *divmod(5.0, x)),
            *(np.tensordot(x, x.T, np.int64(1)), np.average(x, np.int64(0), [1, 2, 3])),
        )

    check(function, normal((5, 3, 2, 4)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.copyto(np.zeros_like(x, int), x), "does not fit .* casting='same_kind'"),
        (lambda x: np.copyto(np.zeros_like(x, int), 0.5), "does not fit .* casting='same_kind'"),
        (lambda x: np.diff(x, -1), "n=-1, but it must be at least 0"),
    ],
)
def test_what_numpy_refuses_is_refused(function, message):
    with pytest.raises(dynops.Error, match=message):
        dynops.vectorize(function, signature="(n)->(m)")(normal((2, 3)))


def test_a_function_goes_on_after_it_catches_an_error_in_a_step():
    def function(x):
        y = x.copy()
        with contextlib.suppress(KeyError):
            dynops.scan(lambda carry, _: {}["missing"], 0.0, x)
        y[x.argmax()] = 0
        return y

    check(function, normal((5, 3)))
