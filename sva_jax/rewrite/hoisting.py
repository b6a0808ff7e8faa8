"""Moves work out of loops: whatever a function can compute before it sees its arguments."""

from sva_jax.rewrite.program import Program, variables

_CHEAPER_TO_REMAKE = ("broadcast_in_dim", "iota")  # than to keep, and to read on every call


def hoist(program: Program) -> Program:
    """Runs now all that the program derives from its constants alone, and returns the rest."""
    waiting, now, later = set(program.inputs), [], []
    for equation in program.equations:
        if equation.effects or not waiting.isdisjoint(variables(equation.invars)):
            waiting.update(equation.outvars)
            later.append(equation)
        else:
            now.append(equation)
            if equation.primitive.name in _CHEAPER_TO_REMAKE:
                later.append(equation)

    rest = program._replace(equations=later).pruned()
    made = {*rest.inputs, *(output for equation in rest.equations for output in equation.outvars)}
    read = [*(atom for equation in rest.equations for atom in equation.invars), *rest.outputs]
    kept = [variable for variable in dict.fromkeys(variables(read)) if variable not in made]
    values = Program(program.constants, [], now, kept).pruned().run([])
    return rest._replace(constants=dict(zip(kept, values, strict=True)))
