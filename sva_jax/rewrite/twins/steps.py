"""Passes the gradient through steps: roundings, integers, thresholds, tables and callbacks.

The twin computes the very same values. Where the model's own gradient already serves, as in
`x * (x > 0)` or a softmax's `stop_gradient`, nothing changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sva_jax.rewrite.derivatives import CUSTOM_CALLS, is_relu
from sva_jax.rewrite.nesting import NESTING, with_bodies
from sva_jax.rewrite.program import (
    Equation,
    Program,
    bind,
    body,
    nested,
    scan_operands,
    shapes,
)
from sva_jax.rewrite.twins import slopes
from sva_jax.rewrite.twins.seen import (
    ARITHMETIC,
    LINEAR,
    Seen,
    can_move,
    holds_gradient,
    moving,
    output_like,
    retraced,
    settled,
    slope_of,
    value_of,
)

OPAQUE = frozenset(["pure_callback", "io_callback", "buffer_callback", "ffi_call", "while"])

_MASKING = frozenset(["mul", "div"])
_LOOK_UPS = frozenset(["gather", "dot_general", *NESTING])  # by which a codebook's entry is taken
_PLAINLY_SMOOTH = LINEAR | {"dot_general", "conv_general_dilated", "jit"}
_SUSPECT = OPAQUE | {*slopes.ROUNDINGS, *slopes.THRESHOLDS, "stop_gradient", "convert_element_type"}


def pass_through(program: Program, *, distrusts: bool = False) -> Program | None:
    """With `distrusts`, it also overrules custom rules, `stop_gradient` and saturated units."""
    found = []

    def twin(clip: Array, key: Array) -> Array:
        logits = _Seeing(distrusts).run(program, [Seen(clip, is_own=True), key])[0]
        found.append(isinstance(logits, Seen) and logits.is_twin)
        return value_of(logits)

    traced = retraced(program, twin)
    return traced if any(found) else None


def _can_be_overruled(equation: Equation) -> bool:
    """A PyTorch module's rule is the only way through it."""
    names = (inner.primitive.name for inner in nested([equation]))
    is_custom = equation.primitive.name in CUSTOM_CALLS
    return is_custom and not is_relu(equation) and "host_call" not in names


def _has_needless_rule(equation: Equation) -> bool:
    """A linear function's own gradient is right, so a rule in its place can only mislead."""
    return equation.primitive.name in CUSTOM_CALLS and all(
        inner.primitive.name in _PLAINLY_SMOOTH for inner in nested(body(equation).equations)
    )


@dataclass(frozen=True)
class _Seeing:
    """The pass's rule, for one program."""

    distrusts: bool
    latest: dict[tuple[int, ...], Seen] = field(default_factory=dict)  # that can move, by shape

    def run(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
        return [*map(settled, program.run(self._noted(inputs), self))]

    def __call__(self, equation: Equation, *inputs: Any) -> Sequence[Any]:
        if not any(isinstance(x, Seen) for x in inputs):
            return bind(equation, *inputs)
        name = equation.primitive.name
        inputs = tuple(_given_way(equation, inputs))
        if name in OPAQUE:
            outputs = [*map(Seen, _held(equation, inputs))]
        elif _has_needless_rule(equation) or (self.distrusts and _can_be_overruled(equation)):
            outputs = [_as_twin(y) for y in self.run(body(equation), inputs)]
        elif name in NESTING and (self.distrusts or _is_suspect(equation)):
            outputs = self._nested(equation, [*map(settled, inputs)])
        else:
            outputs = self._sloped(equation, inputs) or _as_written(equation, inputs)
        if name in OPAQUE | _LOOK_UPS:
            outputs = [*map(self._bridged, outputs)]
        return self._noted(outputs)

    def _sloped(self, equation: Equation, inputs: Sequence[Any]) -> list[Seen] | None:
        """The output with a slope, if a rule gives it one."""
        name, movers = equation.primitive.name, [x for x in inputs if can_move(x)]
        if not movers or len(equation.outvars) != 1 or _is_complex(equation):
            return None
        is_whole = not holds_gradient(output_like(equation))
        are_waiting = not any(x.is_live for x in movers)
        yields_in = frozenset.intersection(*(x.yields_in for x in movers))
        rules = slopes.ROUNDINGS | slopes.THRESHOLDS | (slopes.SATURATING if self.distrusts else {})

        smooth = rules[name](equation, *inputs) if name in rules else None
        if smooth is not None:
            yields_in = _MASKING if name in slopes.THRESHOLDS else yields_in
        elif name == "stop_gradient":
            smooth, yields_in = moving(inputs[0]), frozenset() if self.distrusts else ARITHMETIC
        elif name == "convert_element_type" and (is_whole or are_waiting):
            smooth = moving(inputs[0])
        elif are_waiting and name in (slopes.ON_INTEGERS if is_whole else slopes.CHEAP):
            smooth = slopes.as_floats(equation, *inputs)
        else:
            return None
        (value,) = _held(equation, inputs)
        slope = jnp.broadcast_to(slope_of(smooth), value.shape)
        return [Seen(value, slope=slope, yields_in=yields_in)]

    def _nested(self, equation: Equation, inputs: list[Any]) -> list[Any]:
        """Only floats keep their gradients across the border."""
        outer, seen_inside = list(inputs[equation.primitive.name == "cond" :]), []
        if equation.primitive.name == "scan":  # whatever enters a loop may reach its carry
            constants, carry, scanned = scan_operands(equation, inputs)
            reached = [_like(inputs, value_of(x)) for x in carry]
            outer = [*constants, *reached, *scanned]

        def run(program: Program, values: Sequence[Array]) -> list[Array]:
            inner = [_like([x], value) for x, value in zip(outer, values, strict=True)]
            seen_inside.append(_Seeing(self.distrusts).run(program, inner))
            return [*map(value_of, seen_inside[-1])]

        outputs = with_bodies(run, equation, *map(value_of, inputs))
        if outputs is None:
            return _as_written(equation, inputs)
        return [_like(inside, y) for y, *inside in zip(outputs, *seen_inside, strict=True)]

    def _bridged(self, output: Any) -> Any:
        """What no gradient reaches is taken for a cleaned copy of the last value of its shape."""
        if not isinstance(output, Seen) or can_move(output):
            return output
        source = self.latest.get(_shape(output))
        if source is None or jnp.iscomplexobj(source.value) or len(_shape(output)) < 2:
            return output
        return Seen(output.value, slope=slope_of(moving(source)).reshape(output.value.shape))

    def _noted(self, values: Sequence[Any]) -> Sequence[Any]:
        self.latest.update({_shape(x): x for x in values if can_move(x) and x.value.dtype != bool})
        return values


def _given_way(equation: Equation, inputs: Sequence[Any]) -> list[Any]:
    """A mask or a constant needs no slope beside a whole array that has its own gradient."""
    name, whole = equation.primitive.name, shapes(equation.outvars)
    if not any(isinstance(x, Seen) and x.is_own and [x.value.shape] == whole for x in inputs):
        return list(inputs)
    return [Seen(x.value) if isinstance(x, Seen) and name in x.yields_in else x for x in inputs]


def _as_written(equation: Equation, inputs: Sequence[Any]) -> list[Any]:
    inputs = [*map(settled, inputs)]
    return [_like(inputs, y) for y in bind(equation, *map(value_of, inputs))]


def _held(equation: Equation, inputs: Sequence[Any]) -> list[Array]:
    return bind(
        equation, *(lax.stop_gradient(x.value) if isinstance(x, Seen) else x for x in inputs)
    )


def _like(sources: Sequence[Any], value: Any) -> Any:
    """The value, as one that is made from these."""
    if not (seen := [x for x in sources if isinstance(x, Seen)]):
        return value
    value = jnp.asarray(value)
    if not jnp.issubdtype(value.dtype, jnp.inexact):
        return Seen(value)
    return Seen(value, any(x.is_own for x in seen), any(x.is_twin for x in seen))


def _as_twin(x: Any) -> Any:
    return x._replace(is_twin=True) if isinstance(x, Seen) and x.is_live else x


def _is_complex(equation: Equation) -> bool:
    atoms: list[Any] = [*equation.invars, *equation.outvars]
    return any(jnp.issubdtype(atom.aval.dtype, jnp.complexfloating) for atom in atoms)


def _is_suspect(equation: Equation) -> bool:
    return any(e.primitive.name in _SUSPECT or _has_needless_rule(e) for e in nested([equation]))


def _shape(x: Seen) -> tuple[int, ...]:
    return tuple(size for size in x.value.shape if size > 1)
