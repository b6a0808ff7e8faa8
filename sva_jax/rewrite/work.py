"""A rough count of a program's work, in multiply-adds. It decides whether a rewrite pays."""

from collections.abc import Iterable
from math import prod

from jax.extend.core import jaxprs_in_params

from sva_jax.rewrite.program import Equation, shapes

_WRITE_VALUE = 3  # most small operations share a loop with others
_FREE = ("broadcast_in_dim", "reshape", "squeeze")


def work(equations: Iterable[Equation]) -> float:
    return sum(map(_work_of, equations))


def _work_of(equation: Equation) -> float:
    name, params = equation.primitive.name, equation.params
    if inner := list(jaxprs_in_params(params)):
        return params.get("length", 1) * max(work(jaxpr.eqns) for jaxpr in inner)
    values = sum(getattr(output.aval, "size", 0) for output in equation.outvars)
    if name == "conv_general_dilated":
        kernel = shapes(equation.invars)[1]
        return values * prod(kernel[axis] for axis in params["dimension_numbers"].rhs_spec[1:])
    if name == "dot_general":
        left = shapes(equation.invars)[0]
        return values * prod(left[axis] for axis in params["dimension_numbers"][0][0])
    if name.startswith("reduce"):
        values = prod(shapes(equation.invars)[0])
    return 0 if name in _FREE else values * _WRITE_VALUE
