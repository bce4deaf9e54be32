"""The code of docs/jax.md against JAX's own: `python -m benchmarks.jax_speed`."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.figures import compete
from benchmarks.peers import optional
from benchmarks.trial import sized

PAGE = Path(__file__).parent.parent / "docs/jax.md"
jax = optional("jax")


def finished(function: Callable[["jax.Array"], "jax.Array"], a: "jax.Array") -> None:
    function(a).block_until_ready()


def main() -> None:
    exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[0], names := {})
    logs = (lambda a: names["slogdet"](a)[1]), (lambda a: jax.numpy.linalg.slogdet(a)[1])
    for count, n in sized(((100_000, 4), (10_000, 16), (2000, 32)), ((10, 4),)):
        a = jax.random.normal(jax.random.key(0), (count, n, n))
        for kind, pair in {"value": logs, "gradient": map(jax.grad, logs)}.items():
            ours, theirs = (partial(finished, jax.jit(jax.vmap(f)), a) for f in pair)
            calls = {"dynops": ours, "JAX": theirs}
            compete("operators", "`slogdet` from JAX", f"{kind}, {count} of {n}", calls)


if __name__ == "__main__" and jax:
    main()
