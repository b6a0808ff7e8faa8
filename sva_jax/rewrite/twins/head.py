"""Opens a saturating head: gives the logits from before its softmax, sigmoid, clip or argmax.

Sums and products of exponentials are redone on their logarithms, so an average of softmaxes stays
exact. A last function that keeps the classes' order is left out.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sva_jax.rewrite.derivatives import CUSTOM_CALLS
from sva_jax.rewrite.hoisting import dependent
from sva_jax.rewrite.program import Equation, Program, bind, body, is_float, shapes, variables
from sva_jax.rewrite.twins.seen import ARITHMETIC, LINEAR, RESHAPING, flattened, retraced

_ORDERED = ("tanh", "erf", "atan", "round", "floor", "ceil", "max", "min", "clamp")


class _Value(NamedTuple):
    """One that depends on the clip."""

    value: Array
    opened: Array | None = None  # values in the same order, which do not saturate
    log: Array | None = None  # its logarithm, computed without it
    ranked: Array | None = None  # of an argmax, the values among which it chose


def open_head(program: Program) -> Program | None:
    classes, found = shapes(program.outputs)[0][-1], []

    def twin(clip: Array, key: Array) -> Array:
        (logits,) = program.run([_Value(clip), key], partial(_rule, classes))
        found.append(opened := _opened(logits))
        return _plain(logits) if opened is None else opened

    traced = retraced(program, twin)
    return None if found[-1] is None else traced


def _rule(classes: int, equation: Equation, *inputs: Any) -> Sequence[Any]:
    outputs = bind(equation, *map(_plain, inputs))
    if not any(isinstance(x, _Value) for x in inputs):
        return outputs
    first = inputs[0]
    if equation.primitive.name in CUSTOM_CALLS and shapes(equation.invars)[0][-1:] == (classes,):
        inner = body(equation).run(inputs, partial(_rule, classes))  # such as a softmax's
        pairs = zip(outputs, inner, strict=True)
        return [x._replace(value=y) if isinstance(x, _Value) else y for y, x in pairs]
    if equation.primitive.name == "argmax" and first.value.shape[-1] == classes:
        return [_Value(outputs[0], ranked=_best(first))]
    if len(outputs) != 1 or outputs[0].shape[-1:] not in [(), (1,), (classes,)]:
        return [*map(_Value, outputs)]
    return [_forms(equation, inputs, outputs[0])]


def _forms(equation: Equation, inputs: Sequence[Any], output: Array) -> _Value:
    name, (x, *others) = equation.primitive.name, [x for x in inputs if isinstance(x, _Value)]
    is_alone = not others and all(jnp.size(y) == 1 for y in inputs if y is not x)

    def on(form: Array | None) -> Array | None:
        if form is None or name == "convert_element_type":
            return form
        return bind(equation, *(form if y is x else jnp.float32(y) for y in inputs))[0]

    if name in RESHAPING | {"convert_element_type", "stop_gradient"}:
        return _Value(output, on(x.opened), on(x.log), x.ranked)
    if name == "eq" and x.ranked is not None and x.ranked.size == output.size:  # one_hot(argmax)
        return _Value(output, log=jax.nn.log_softmax(x.ranked).reshape(output.shape))
    if not is_float(output):
        return _Value(output)
    if name in ("exp", "logistic"):  # a sigmoid is an exponential until it saturates
        return _Value(output, log=_best(x))
    if name in ("log", "log1p"):
        return _Value(output, opened=_opened(x) if x.value.shape[-1:] != (1,) else None)
    if is_alone and name in _ORDERED:
        return _Value(output, opened=_best(x), log=x.log)
    if is_alone and name in ARITHMETIC:
        log, is_reciprocal = _log(equation, inputs), name == "div" and inputs[0] is not x
        opened = None if is_reciprocal else on(_opened(x) if log is None else x.opened)
        return _Value(output, opened, log)
    return _Value(output, log=_log(equation, inputs))


def _log(equation: Equation, inputs: Sequence[Any]) -> Array | None:
    """The output's logarithm, from those of the inputs."""
    name = equation.primitive.name
    logs = [
        x.log if isinstance(x, _Value) else jnp.log(jnp.float32(x))
        for x in inputs
        if name in _ON_LOGS
    ]
    if not logs or any(log is None for log in logs):
        return None
    if name == "add" and len(varying := [x for x in inputs if isinstance(x, _Value)]) == 1:
        is_floor = all(jnp.size(x) == 1 for x in inputs if x is not varying[0])
        return varying[0].log if is_floor else None  # as in log(p + 1e-8), where it saturates
    return _ON_LOGS[name](*logs, **({"axis": equation.params["axes"]} if len(logs) == 1 else {}))


def _opened(x: Any) -> Array | None:
    if not isinstance(x, _Value):
        return None
    return x.log if x.opened is None else x.opened


def _best(x: _Value) -> Array:
    return x.value.astype(jnp.float32) if (opened := _opened(x)) is None else opened


def _plain(x: Any) -> Any:
    return x.value if isinstance(x, _Value) else x


_ON_LOGS: dict[str, Any] = {
    "add": jnp.logaddexp,
    "mul": jnp.add,
    "div": jnp.subtract,
    "reduce_sum": jax.nn.logsumexp,
}


def cut_head(program: Program) -> Program | None:
    """Leaves out all that follows the last layer and its linear steps, whatever that is."""
    flat = flattened(program)
    (shape,), equations = shapes(flat.outputs), dependent(flat, flat.inputs[:1])
    varying = {flat.inputs[0], *(y for equation in equations for y in equation.outvars)}
    raw: list[Any] = []
    for equation in equations:
        name, inputs = equation.primitive.name, varying.intersection(variables(equation.invars))
        is_layer = name == "dot_general" or any(
            size[-1:] not in [(), (1,), shape] and prod(size) > shape[0]
            for size in shapes([*inputs])
        )
        is_linear = name in LINEAR | {"reduce_sum"} and inputs <= {*raw}
        if is_layer or is_linear:
            raw += equation.outvars
    logits = [y for y in raw if prod(y.aval.shape) == shape[0] and is_float(y.aval)]
    if not logits or flat.outputs[0] in raw:
        return None
    cut = flat._replace(outputs=logits[-1:])
    return retraced(flat, lambda *inputs: cut.run(inputs)[0].reshape(shape).astype(jnp.float32))
