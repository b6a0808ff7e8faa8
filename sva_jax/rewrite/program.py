"""A function's program (its jaxpr), and the one evaluator that every pass runs it with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal, Var, jaxprs_in_params
from jax.tree_util import Partial

Equation = JaxprEqn
Rule = Callable[..., Sequence[Any]]  # (equation, *inputs) to the equation's outputs
Outputs = Sequence[Any] | None  # None from a rule that does not know the case

# True while a pass reads a function, which should then show its plain form. jit's cache heeds it.
being_read = jax.make_user_context(False)


def bind(equation: Equation, *inputs: Any, **changed_params: Any) -> list[Any]:
    """The plain rule: does what the equation says."""
    primitive, source = equation.primitive, equation.source_info
    params = primitive.get_bind_params({**equation.params, **changed_params})
    names = source_info_util.current_name_stack() + source.name_stack
    with source_info_util.user_context(source.traceback, name_stack=names), equation.ctx.manager:
        outputs = primitive.bind(*inputs, **params)
    return list(outputs) if primitive.multiple_results else [outputs]


class Program(NamedTuple):
    constants: Mapping[Var, Any]  # what the function closes over, such as weights
    inputs: Sequence[Var]
    equations: Sequence[Equation]
    outputs: Sequence[Var | Literal]

    @classmethod
    def of(cls, jaxpr: Any) -> Program:
        constants = dict(zip(jaxpr.constvars, jaxpr.consts, strict=True))
        return cls(constants, jaxpr.invars, jaxpr.eqns, jaxpr.outvars)

    def run(self, inputs: Sequence[Any], rule: Rule = bind) -> list[Any]:
        """Hands each equation to the rule, those inside a `jit` too."""
        values = {**self.constants, **dict(zip(self.inputs, inputs, strict=True))}

        def read(atoms: Sequence[Var | Literal]) -> list[Any]:
            return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

        for equation in self.equations:
            if equation.primitive.name == "jit":
                outputs: Sequence[Any] = body(equation).run(read(equation.invars), rule)
            else:
                outputs = rule(equation, *read(equation.invars))
            values.update(zip(equation.outvars, outputs, strict=True))
        return read(self.outputs)

    def as_function(self, structure: Any, *, jit: bool = False) -> Partial:
        """A function of pytrees. It is a pytree itself, whose leaves are the constants."""
        opened = self.opened()

        def run(*inputs: Any) -> Any:
            return structure.unflatten(map(jnp.asarray, opened.run(jax.tree.leaves(inputs))))

        return Partial(jax.jit(run) if jit else run, *self.constants.values())

    def opened(self) -> Program:
        """With its constants as its first inputs."""
        return self._replace(constants={}, inputs=[*self.constants, *self.inputs])

    def unmade(self) -> list[Var]:
        """The variables that it reads, but neither takes as inputs nor makes."""
        made = {*self.inputs, *(one for equation in self.equations for one in equation.outvars)}
        read = [*(one for equation in self.equations for one in equation.invars), *self.outputs]
        return [one for one in dict.fromkeys(variables(read)) if one not in made]

    def pruned(self) -> Program:
        """Without the equations that neither the outputs need nor have an effect."""
        needed, kept = set(variables(self.outputs)), []
        for equation in reversed(self.equations):
            if equation.effects or not needed.isdisjoint(equation.outvars):
                needed.update(variables(equation.invars))
                kept.append(equation)
        return self._replace(equations=kept[::-1])


def trace(function: Callable[..., Any], *examples: Any) -> tuple[Program, Any]:
    """The program for arguments like these, and the tree structure of its result."""
    with being_read(True):
        return record(function, *examples)


def record(function: Callable[..., Any], *examples: Any) -> tuple[Program, Any]:
    """As `trace`, for a program that is to run as it is. Passes within the function do apply."""
    # A new function each time, or JAX's cache would keep the closure's tracers alive.
    jaxpr, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*examples)
    return Program.of(jaxpr).pruned(), jax.tree.structure(shapes)


def body(equation: Equation) -> Program:
    """What a call or a `scan` runs."""
    return Program.of(equation.params.get("jaxpr") or equation.params["call_jaxpr"])


def nested(equations: Sequence[Equation]) -> Iterator[Equation]:
    """These equations, and all those inside them."""
    for equation in equations:
        yield equation
        for jaxpr in jaxprs_in_params(equation.params):
            yield from nested(jaxpr.eqns)


def variables(atoms: Sequence[Var | Literal]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def shapes(atoms: Sequence[Any]) -> list[tuple[int, ...]]:
    return [atom.aval.shape for atom in atoms]


def dtypes(atoms: Sequence[Any]) -> list[Any]:
    return [atom.aval.dtype for atom in atoms]


def bytes_of(atom: Any) -> int:
    array = atom.aval
    return array.size * array.dtype.itemsize if isinstance(array, jax.core.ShapedArray) else 0


def is_known(value: Any) -> bool:
    """Whether the value's contents are at hand while tracing."""
    is_array = np.isscalar(value) or hasattr(value, "dtype")
    return is_array and not isinstance(value, jax.core.Tracer)


def is_float(value: Any) -> bool:
    return jax.dtypes.issubdtype(value.dtype, np.floating)


def is_ordinary(equation: Equation) -> bool:
    """Whether it deals only in arrays of fixed and full shapes, without explicit sharding."""
    return all(
        isinstance(array, jax.core.ShapedArray)
        and all(isinstance(size, int) and size > 0 for size in array.shape)
        and not any(array.sharding.spec)
        for array in (atom.aval for atom in (*equation.invars, *equation.outvars))
    )


def scan_operands(equation: Equation, inputs: Sequence[Any]) -> list[list[Any]]:
    """A `scan`'s inputs as constants, carry and scanned arrays. Only the last gain an axis."""
    step = body(equation)

    def count_unchanged(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(map(tuple.__eq__, shapes(outer), shapes(inner), strict=False))

    end = count_unchanged(equation.invars, step.inputs)
    start = end - count_unchanged(equation.outvars, step.outputs)
    return [list(inputs[:start]), list(inputs[start:end]), list(inputs[end:])]


def scan_like(
    equation: Equation,
    run_body: Callable[[list[Any]], list[Any]],
    *operands: list[Any],
    **changes: Any,
) -> list[Any]:
    """The same `scan` with another body. The operands are grouped as `scan_operands` gives them."""
    constants, start, scanned = operands

    def step(carry: list[Any], items: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = run_body([*constants, *carry, *items])
        return outputs[: len(carry)], outputs[len(carry) :]

    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    carry, stacked = jax.lax.scan(step, start, scanned, **options | changes)
    return [*carry, *stacked]
