"""Moves work out of loops: whatever a function can compute before it sees its arguments."""

from collections.abc import Sequence

from jax.extend.core import Var

from sva_jax.rewrite.program import Equation, Program, variables

_REMADE = ("broadcast_in_dim", "iota")  # that is cheaper than to read them on every call


def dependent(program: Program, inputs: Sequence[Var]) -> list[Equation]:
    """The equations that must wait for these inputs."""
    waiting, equations = set(inputs), []
    for equation in program.equations:
        if equation.effects or not waiting.isdisjoint(variables(equation.invars)):
            waiting.update(equation.outvars)
            equations.append(equation)
    return equations


def hoist(program: Program) -> Program:
    """Runs now all that the program derives from its constants alone, and returns the rest."""
    waiting = set(map(id, dependent(program, program.inputs)))
    now = [e for e in program.equations if id(e) not in waiting]
    later = [e for e in program.equations if id(e) in waiting or e.primitive.name in _REMADE]
    rest = program._replace(equations=later).pruned()
    kept = rest.unmade()
    values = Program(program.constants, [], now, kept).pruned().run([])
    return rest._replace(constants=dict(zip(kept, values, strict=True)))
