"""`verify` finds each kind of bug, and passes the same operator without it."""

import re
import shlex

import pytest

from tests.kit_support import EXAMPLES, command, edited_example, verified
from tests.support import THOROUGH

ON_THE_MODEL = "--device", "ascend910b"
SWIGLU = "tl.copy_out(y[span], g * u / (1 + tl.exp(-t.beta * g)))"
TWO_PASSES = "tl.sum(centred * centred) / x.size"
PRODUCTS = "np.outer(samples[: n_fft // 2 + 1], samples)"

# The example; its edits; and a pattern for the check that fails, and the smallest case.
BUGS = {
    "an accumulator is not cleared": (
        "dynamic_matmul",
        ("    tl.fill(local.acc, 0)\n", ""),
        r"workspace: a=float16\[1,1\] b=float16\[1,1\]",
    ),
    "sums are kept in halves": (
        "dynamic_matmul",
        ('tile_n), "float32"', 'tile_n), "float16"'),
        "accuracy",
    ),
    "the last tile is dropped": (
        "swiglu",
        ("tl.count((y.size,), (size,))", "max(1, y.size // size)"),
        "(coverage|accuracy)",
    ),
    "a ragged edge is read whole": (
        "swiglu",
        ("gate[span])", "gate[span.start : span.start + t.size])"),
        r"running: gate=float32\[1,1\]",
    ),
    "only large arrays go wrong": (
        "swiglu",
        (SWIGLU, f"{SWIGLU}\n    if y.shape[0] > 99_999:\n        y[0] = 9"),
        "accuracy",
    ),
    "the result depends on the cores": (
        "swiglu",
        (
            "-t.beta * g",
            "-t.beta * g + t.n",
            '{"size": size,',
            '{"size": size, "n": device.cores - 1,',
        ),
        r"threads: gate=float32\[1,1\]",
    ),
    "the result depends on strides": (
        "swiglu",
        ("-t.beta * g", "-t.beta * g + (up.strides[0] < 0)"),
        "strides",
    ),
    "the maximum is not subtracted": (
        "softmax",
        ("block - stats[:, None])", "block)"),
        "accuracy: .*@",
    ),
    "a gradient lacks a term": (
        "softmax",
        ("(grad_y - (grad_y * y).sum(-1, keepdim=True))", "grad_y * (1 - y)"),
        r"backward: x=float32\[1,2\]",
    ),
    "gradients come in the wrong order": (
        "layer_norm",
        (
            "grad_y, eps=eps)",
            "grad_y, eps=eps)[:1] + layer_norm_backward(x, weight, grad_y)[:0:-1]",
        ),
        "backward",
    ),
    "backward ignores an attribute": ("layer_norm", (", eps=eps)", ")"), "backward"),
    "the variance is a difference of squares": (
        "layer_norm/rows.py",
        (
            TWO_PASSES,
            "tl.sum(x * x, dtype='f8') / x.size - (tl.sum(x, dtype='f8') / x.size) ** 2",
        ),
        "accuracy",
    ),
    "the variance is the unbiased one": (
        "layer_norm/rows.py",
        (TWO_PASSES, "tl.sum(centred * centred) / max(x.size - 1, 1)"),
        r"accuracy: x=float32\[1,2\]",
    ),
    "a sum across tiles is overwritten": (
        "layer_norm/backward.py",
        ("grad_bias += ", "grad_bias[...] = "),
        r"backward: x=float32\[2,1\]",
    ),
    "a maximum starts at zero": ("attention", ("= LOWEST, 0, 0", "= 0, 0, 0"), "accuracy"),
    "padding is counted": (
        "attention",
        ("keys.stop - keys.start :] = -math.inf", "keys.stop - keys.start :] = 0"),
        "accuracy",
    ),
    "old sums are not rescaled": (
        "attention",
        ("        local.y *= local.top[:, None]\n", ""),
        r"accuracy: .* k=float32\[1,1,1\d\d,1\]",
    ),
    "a mask is off by one": (
        "attention",
        ("ahead > own.start", "ahead > 1 + own.start"),
        "accuracy: .*is_causal=True",
    ),
    "pivots are chosen with their sign": (
        "blocked_lu",
        ("abs(matrix[k:, k])", "matrix[k:, k]"),
        "accuracy",
    ),
    "swaps leave the sign alone": (
        "blocked_lu",
        ("(1 if best == k else -1) * ", ""),
        r"accuracy: a=float32\[1,2,2\]",
    ),
    "a small pivot counts as zero": (
        "blocked_lu",
        ("(pivot := matrix[k, k]) == 0", "abs(pivot := matrix[k, k]) < 1e-20"),
        r"accuracy: a=float32\[1,1\]@tiny",
    ),
    "a zero pivot is divided by": (
        "blocked_lu",
        ("(pivot := matrix[k, k]) == 0", "(pivot := matrix[k, k]) != pivot"),
        "accuracy: .*@(zeros|singular)",
    ),
    "a second strategy is wrong": (
        "blocked_lu",
        ("-lower[rows]", "lower[rows]"),
        r"accuracy: a=float32\[1,257,257\]",
    ),
    "a table is conjugated": ("dft_stft", ("-2j * np.pi", "2j * np.pi"), "accuracy"),
    "large angles lose their digits": (
        "dft_stft",
        (
            f"roots[{PRODUCTS} % n_fft]",
            f'np.exp((-2j * np.pi / n_fft * {PRODUCTS}).astype("c8"))',
        ),
        "accuracy",
    ),
}
BUGS_ON_THE_MODEL = {
    "tiles share a workspace": (
        "blocked_lu",
        ("matrices[tile]", "matrices[0]"),
        "race: this writes",
    ),
    "a product reads global memory": (
        "dft_stft",
        (
            "tl.gemm(local.dft,",
            "tl.gemm(dft[:1, :1],",
            "local.frames, local.spectra)",
            "local.frames[:1], local.spectra[:1])",
        ),
        "gemm from global memory: dft",
    ),
    "L1's buffers are put in the UB": ("attention", (', at="l1"', ""), "over capacity.* of UB"),
}
# A formula with the bug; the right one; the reference; what the failure shows; other options.
FORMULAS = {
    "an attribute is ignored": ("x[i] * 2", "x[i] * t.k", "x * k", "k=2.25", {}),
    "dtypes are taken to be alike": ("tl.cast(x[i], w.dtype)", "x[i]", "x", "w=float16", {}),
    "an exponential overflows": (
        "tl.log(tl.cast(tl.exp(x[i]), 'f4') + 1)",
        "max(x[i], 0) + tl.log(tl.exp(-abs(x[i])) + 1)",
        "np.log(1 + np.exp(-abs(x))) + np.maximum(x, 0)",
        "@-100..100",
        {},
    ),
    "a square underflows or overflows": (
        "tl.sqrt(tl.cast(x[i] ** 2 + w[i] ** 2, 'f4'))",
        "tl.sqrt(x[i] ** 2 + w[i] ** 2)",
        "np.hypot(x, w)",
        "@(tiny|huge)",
        {},
    ),
    "zero has no sign": ("x[i] / abs(x[i])", "(x[i] > 0) - (x[i] < 0)", "np.sign(x)", "@zeros", {}),
    "a tie goes the wrong way": (
        "i > 0 and x[i] >= x[i - 1]",
        "i > 0 and x[i] > x[i - 1]",
        "np.diff(x, prepend=x[0]) > 0",
        "@ties",
        {"y": "bool"},
    ),
    "a common offset cancels": (
        "tl.cast(x[i] ** 2, 'f4') - tl.cast(2 * x[i] * x[0], 'f4') + x[0] ** 2",
        "(x[i] - x[0]) ** 2",
        "(x - x[0]) ** 2",
        "@offset",
        {},
    ),
    "a short integer wraps": (
        "(x * 2)[i]",
        "x[i] * 2",
        "x.astype(int) * 2",
        "@huge",
        {"x": "int16", "y": "int32"},
    ),
}


@pytest.mark.parametrize(
    "options",
    [(), (*ON_THE_MODEL, *("--budget", 5) * (not THOROUGH))],
    ids=["host", "model"],
)
@pytest.mark.parametrize(
    "name", [*sorted(p.parent.name for p in EXAMPLES.glob("*/op.py")), "layer_norm/backward.py"]
)
@pytest.mark.slow
def test_the_examples_pass(name, options):
    code, printed = command("verify", EXAMPLES / name, *options)
    assert code == 0, printed
    assert "WARNING" not in printed


def failure_of(folder, *options):
    """The check and the smallest case, after its command has failed the same way; and all else."""
    code, printed = command("verify", folder, *options)
    assert code == 1, printed
    check, (_, *again) = (
        re.search(r"FAILED \((\w+)\)", printed)[1],
        shlex.split(printed.splitlines()[-1]),
    )
    code, repeated = command(*again)
    assert code == 1
    assert f"FAILED ({check}): {again[-1]}" in repeated
    return f"{check}: {again[-1]}", repeated


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.slow
def test_a_bug_is_found_shrunk_and_repeated(tmp_path, bug):
    example, edits, expected = BUGS[bug]
    assert re.match(expected, failure_of(edited_example(example, tmp_path, *edits))[0])


@pytest.mark.parametrize("bug", BUGS_ON_THE_MODEL)
@pytest.mark.slow
def test_a_bug_that_a_device_would_show(tmp_path, bug):
    example, edits, expected = BUGS_ON_THE_MODEL[bug]
    assert re.search(
        expected, failure_of(edited_example(example, tmp_path, *edits), *ON_THE_MODEL)[1]
    )


@pytest.mark.parametrize("bug", FORMULAS)
def test_a_wrong_formula_fails_and_its_twin_passes(tmp_path_factory, bug):
    wrong, right, reference, shown, options = FORMULAS[bug]
    code, printed = verified(tmp_path_factory.mktemp("wrong"), wrong, reference, **options)
    assert code == 1
    assert re.search(shown, printed.splitlines()[-1])
    code, printed = verified(tmp_path_factory.mktemp("right"), right, reference, **options)
    assert code == 0, printed
