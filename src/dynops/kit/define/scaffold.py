"""A new operator's folder, from a template and a prototype."""

import contextlib
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from string import Template

from dynops.core.documents import VERSION_KEY
from dynops.core.errors import Error, FileError, InvalidValueError
from dynops.core.files import file_errors
from dynops.core.prototype import Operand, Prototype
from dynops.kit.define.loading import MAIN_FILE, load
from dynops.kit.define.prototypes import FORMAT_VERSION, load_prototype
from dynops.kit.verify.samples import seeds

TEMPLATES = Path(__file__).with_name("templates")
FLOATS = ["float32", "float16", "bfloat16"]
# What the templates call their own variables.
VARIABLES = """dynops tl math min dict tile t local span size rows columns count length width height
    side each sums depth m k n"""
TAKEN = set(VARIABLES.split())


def default_prototype(name: str, template: str) -> dict[str, object]:
    """The JSON of the prototype that a template starts from."""

    def operands(*names: str, **more: object) -> list[dict[str, object]]:
        return [{"name": each, "data_type": FLOATS, "format": "ND", **more} for each in names]

    inputs, outputs = operands("x"), operands("y")
    if template == "matmul":
        inputs, outputs = operands("a", "b", dim_range=[[1, 65536]] * 2), operands("c")
    return {
        VERSION_KEY: FORMAT_VERSION,
        "op_name": name,
        "dynamic_shape": True,
        "input_desc": inputs,
        "output_desc": outputs,
        "attr_desc": [],
    }


def _variable(operand: Operand) -> str:
    """An operand's name in a kernel. It can differ from the prototype's, as it goes by position."""
    return operand.name + "_" * (operand.name in TAKEN)


def _by_name(*operands: Operand) -> list[str]:
    """The names of operands that a template passes by name. One that it uses itself is refused."""
    for operand in operands:
        if operand.name in TAKEN:
            raise InvalidValueError(f"it uses the name {operand.name!r} itself. Rename the operand")
    return [operand.name for operand in operands]


def _dtype(source: Operand, output: Operand) -> str:
    """The code for an output's dtype: that of the source, if the output can have all of those."""
    follows = {*source.dtypes} <= {*output.dtypes}
    return f"{source.name}.dtype" if follows else f'"{output.dtypes[0]}"'


def _lines(lines: Iterable[str], depth: int = 1) -> str:
    return "\n".join("    " * depth + line for line in lines)


def _elementwise(prototype: Prototype, required: list[Operand]) -> dict[str, str]:
    """The values for the placeholders of the elementwise template."""
    first, outputs = required[0], prototype.outputs
    alike = [o for o in required if (o.lengths, o.max_rank) == (first.lengths, first.max_rank)]
    x, *others = names = _by_name(*alike)
    formula = " * ".join(f"{{0}}{name}" for name in (names if others else [x, x])) + " + 1"
    checks = []
    for other in others:
        checks.append(f"if {other}.shape != {x}.shape:")
        checks.append(f'    raise ValueError(f"{other} must have shape {{{x}.shape}}.")')
    return {
        "x": x,
        "inputs": ", ".join(names),
        "shape_checks": _lines(checks),
        "specs": ", ".join(f"dynops.Spec({x}.shape, {_dtype(first, o)})" for o in outputs),
        "itemsizes": " + ".join(f"{name}.dtype.itemsize" for name in names),
        "buffers": _lines((f'"{n}": tl.Buffer(size, {n}.dtype, double=True),' for n in names), 3),
        "flattened": ", ".join(f'"{o.name}"' for o in (*alike, *outputs)),
        "copies_in": _lines(f"tl.copy_in(local.{name}, {name}[span])" for name in names),
        "copies_out": _lines(
            f"tl.copy_out({_variable(o)}[span], {formula.format('local.')})" for o in outputs
        ),
        "formulas": ", ".join([formula.format("")] * len(outputs)),
    }


def _reduce(prototype: Prototype, required: list[Operand]) -> dict[str, str]:
    """The values for the placeholders of the reduce template."""
    (x,), output = _by_name(required[0]), _only_output(prototype)
    keeps_axis = output.max_rank is not None and output.max_rank == required[0].max_rank
    return {
        "x": x,
        "reduced_shape": f"(*{x}.shape[:-1], 1)" if keeps_axis else f"{x}.shape[:-1]",
        "keepdims": ", keepdims=True" * keeps_axis,
        "dtype": _dtype(required[0], output),
    }


def _matmul(prototype: Prototype, required: list[Operand]) -> dict[str, str]:
    """The values for the placeholders of the matmul template."""
    if len(required) < 2 or not all("float" in dtype for o in required[:2] for dtype in o.dtypes):
        raise InvalidValueError("it needs two required inputs of floats")
    names = _by_name(*required[:2], _only_output(prototype))
    declared = {a.name for a in prototype.attributes if a.type is bool}
    parts, transposes = {"dtype": _dtype(required[0], prototype.outputs[0]), "flags": ""}, []
    for side, name in zip("ab", names, strict=False):
        flag = next((f for f in (f"transpose_{name}", f"transpose_{side}") if f in declared), "")
        parts[side], parts[f"{side}_flag"] = name, flag and f", {flag}"
        parts["flags"] += parts[f"{side}_flag"]
        shape, axis, matrix = f"{name}.shape", "1", name
        if flag:
            shape = f"{shape}[::-1] if {flag} else {shape}"
            axis, matrix = f"0 if {flag} else 1", f"({name}.T if {flag} else {name})"
            transposes += [f"if t.{flag}:", f"    {name} = {name}.T"]
        parts[f"{side}_shape"], parts[f"{side}_matrix"] = shape, matrix
        parts[f"{side}_depth"] = f"{name}.shape[{axis}]"
    return parts | {"transposes": _lines(transposes)}


def _only_output(prototype: Prototype) -> Operand:
    if len(prototype.outputs) > 1:
        raise InvalidValueError("it has only one output")
    return prototype.outputs[0]


PARTS: dict[str, Callable[[Prototype, list[Operand]], dict[str, str]]] = {
    "elementwise": _elementwise,
    "reduce": _reduce,
    "matmul": _matmul,
}


def _likely_templates(prototype: Prototype) -> list[str]:
    """All the templates, with those first that the prototype's names hint at."""
    words = " ".join([prototype.name, *(a.name for a in prototype.attributes)]).lower()
    hints = {"matmul": "matmul|gemm|transpose_[ab]", "reduce": "reduce|sum|mean"}
    return sorted(PARTS, key=lambda name: not re.search(hints.get(name, "$^"), words))


def _files(prototype: Prototype, content: object, template: str) -> dict[str, str]:
    """Fill in a template. A prototype's names are identifiers, so none can turn into code."""
    snake = prototype.snake_name
    parts = {
        "name": prototype.name,
        "kernel": f"{snake}_tile",
        "operands": ", ".join(map(_variable, (*prototype.inputs, *prototype.outputs))),
        "y": _variable(prototype.outputs[0]),
        "y_name": prototype.outputs[0].name,
        **PARTS[template](prototype, [operand for operand in prototype.inputs if operand.required]),
    }
    text = (TEMPLATES / f"{template}.txt").read_text()
    text = re.sub(r"^\$(\w+)\n", lambda line: line[0] if parts[line[1]] else "", text, flags=re.M)
    code = re.sub(r"\* \((\w+\.dtype\.itemsize)\)", r"* \1", Template(text).substitute(parts))
    return {
        "prototype.json": _compact_json(content),
        MAIN_FILE: code,
        f"test_{snake}.py": (TEMPLATES / "test.txt").read_text(),
    }


def _compact_json(content: object) -> str:
    """Format JSON with each list of plain values on one line.

    The patterns cannot match inside a string, since no JSON string holds a raw line break.
    """
    text = json.dumps(content, indent=2)
    for plain in (r'(?:-?\d+|"\w+"|null)', r"(?:\[[^\n]*\]|-?\d+)"):
        pattern = rf"\[\n\s*({plain}(?:,\n\s*{plain})*)\n\s*\]"
        text = re.sub(pattern, lambda found: "[" + re.sub(r"\n\s*", " ", found[1]) + "]", text)
    return text + "\n"


def generate(content: object, template: str | None) -> tuple[str, dict[str, str]]:
    """Return a template's name and its files. With no template, take the likeliest that works."""
    prototype, objections = load_prototype(content), []
    for name in [template] if template else _likely_templates(prototype):
        try:
            files = _files(prototype, content, name)
            with tempfile.TemporaryDirectory() as trial:
                write_folder(Path(trial), files)
                operator = load(trial)
                assert operator
                seeds(operator._record)
        except Error as error:
            reason = "the outputs' shapes or dtypes" if "refuses every" in str(error) else error
            objections.append(f"{name} ({reason})")
        else:
            return name, files
    raise InvalidValueError(
        f"no template fits the prototype {prototype.name}. Tried: {'; '.join(objections)}. "
        "Start without --prototype, and then put yours in the folder."
    )


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Write all of the files or none, and never over another file."""
    with file_errors("write in", folder), contextlib.ExitStack() as undo:
        try:
            if not folder.is_dir():
                folder.mkdir(parents=True)
                undo.callback(folder.rmdir)
            for name, text in files.items():
                with open(folder / name, "x", encoding="utf-8") as file:
                    undo.callback((folder / name).unlink)
                    file.write(text)
        except FileExistsError as error:
            raise FileError(f"{error.filename} exists already. Choose another name.") from None
        undo.pop_all()
