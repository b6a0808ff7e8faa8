"""Equations that hold programs (`scan`, `cond`, `remat`), made anew with a pass inside them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import Array, lax

from sva_jax.rewrite.program import Equation, Outputs, Program, body, scan_like, scan_operands

NESTING = ("scan", "cond", "remat2")

Run = Callable[[Program, Sequence[Array]], list[Array]]


def with_bodies(run: Run, equation: Equation, *inputs: Array, **scan_changes: Any) -> Outputs:
    """The equation's outputs, with `run` evaluating each program in it. None if it must stay."""

    def as_function(program: Program) -> Callable[..., list[Array]]:
        return lambda *inputs: run(program, inputs)

    name, params = equation.primitive.name, equation.params
    if name == "scan":
        operands = scan_operands(equation, inputs)
        return scan_like(equation, partial(run, body(equation)), *operands, **scan_changes)
    if name == "cond" and not params.get("branches_platforms"):
        branches = [as_function(Program.of(branch)) for branch in params["branches"]]
        return lax.switch(inputs[0], branches, *inputs[1:])
    if name == "remat2" and not params["differentiated"]:
        options = {name: params[name] for name in ("prevent_cse", "policy")}
        return jax.checkpoint(as_function(body(equation)), **options)(*inputs)
    return None
