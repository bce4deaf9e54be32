"""Small operators for the tests of the tile language and the kit."""

import inspect
import re
import shutil

import numpy as np
import pytest

import dynops
from dynops import tl
from dynops.cli.main import app
from dynops.compiler.tiles.arithmetic import DTYPES
from dynops.kit.define.devices import HOST, find_profile
from dynops.kit.verify.simulation import simulate
from dynops.runtime.registry import find_operator
from tests.support import ROOT

EXAMPLES = ROOT / "examples"
on_both_machines = pytest.mark.parametrize("machine", ["compiled", "simulated"])


def operands(*names, **more):
    return [{"name": name, "data_type": [*DTYPES], **more} for name in names]


def run(machine, kernel, inputs, outputs, *, tiles=1, device=HOST, **declared):
    """`outputs` are specs. One result comes back as itself."""
    names = [*inspect.signature(kernel.function).parameters][2:-1]
    prototype = {
        "op_name": "trial",
        "input_desc": operands(*names[: len(inputs)]),
        "output_desc": operands(*names[len(inputs) :]),
    }
    operator = dynops.Operator(
        prototype,
        infer=lambda: outputs,
        tiling=lambda: tl.Tiling(tiles, **declared),
        kernel=kernel,
        reference=lambda: None,
    )
    return run_operator(machine, operator, inputs, device)


def run_operator(machine, operator, inputs, device=HOST):
    if machine == "compiled":
        return operator(*inputs)
    record = find_operator(operator)
    arrays = {o.name: np.asarray(x) for o, x in zip(record.prototype.inputs, inputs, strict=True)}
    call = record.prototype.check({n: dynops.Spec(x.shape, x.dtype) for n, x in arrays.items()})
    profile = find_profile(device, record.prototype)
    results = simulate(record.definition, call, arrays, profile).outputs
    return results[0] if len(results) == 1 else results


def blamed_line(error):
    """The source that a message points at, after checking that its line number is right."""
    file, number, source = re.search(r'File "(.*)", line (\d+)\n +(.*)', str(error)).groups()
    with open(file) as lines:
        assert [*lines][int(number) - 1].strip() == source
    return source


def edited_example(name, folder, *replacements):
    """A copy with each old text replaced by the new one that follows it, in op.py or name/file."""
    name, _, file = name.partition("/")
    copy = shutil.copytree(EXAMPLES / name, folder / name, ignore=lambda *_: ["__pycache__"])
    edit(copy / (file or "op.py"), *replacements)
    return copy


def edit(path, *replacements):
    text = path.read_text()
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)


def command(*arguments):
    """Run `dynops` in this process. Returns the exit code and all that it printed."""
    from typer.testing import CliRunner

    done = CliRunner().invoke(app, [*map(str, arguments)])
    if isinstance(done.exception, dynops.Error):
        return 1, f"{done.output}error: {done.exception}"
    if done.exception and not isinstance(done.exception, SystemExit):
        raise done.exception
    return done.exit_code, done.output


def verified(tmp_path, formula, reference, *, x="float32", y="float32", more=""):
    """Verify an operator that gives each `y[i]` by a formula."""
    (tmp_path / "op.py").write_text(f"""
import numpy as np, dynops
from dynops import tl

@dynops.kernel
def kernel(tile, t, x, w, y, local):
    for i in range(y.shape[0]):
        y[i] = {formula}

def infer(x, w):
    assert x.shape == w.shape, "lengths differ"
    return dynops.Spec(x.shape, "{y}")

def vector(name, dtype):
    return dict(name=name, data_type=dtype, dim_range=[[1, 65536]])

operator = dynops.Operator(
    dict(op_name="op", input_desc=[vector("x", "{x}"), vector("w", "float32, float16")],
         output_desc=[vector("y", "{y}")], attr_desc=[dict(name="k", data_type="float", value=2)]),
    infer=infer, tiling=lambda: tl.Tiling(1), kernel=kernel,
    reference=lambda x, w, k: {reference}, {more}
)""")
    return command("verify", tmp_path)
