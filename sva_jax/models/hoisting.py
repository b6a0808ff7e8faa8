"""Moves work out of loops: whatever a function can compute before it sees its arguments."""

from collections.abc import Callable

import jax
from jax import Array
from jax.extend.core import Var


def hoist(function: Callable[..., Array], *examples: Array) -> jax.tree_util.Partial:
    """Runs now all that `function` derives from its closure alone, and returns the rest.

    The result takes arrays of the examples' shapes and dtypes.
    """
    traced = jax.make_jaxpr(function)(*examples)
    jaxpr = traced.jaxpr
    from_closure, from_arguments = set(jaxpr.constvars), set(jaxpr.invars)
    now, later = [], []
    for equation in jaxpr.eqns:
        inputs = {atom for atom in equation.invars if isinstance(atom, Var)}
        if inputs & from_arguments:
            from_arguments.update(equation.outvars)
            later.append(equation)
        elif inputs & from_closure:
            from_closure.update(equation.outvars)
            now.append(equation)
        else:  # constants, such as an array of zeros, are cheaper to remake than to keep
            now.append(equation)
            later.append(equation)

    needed = [atom for equation in later for atom in equation.invars] + list(jaxpr.outvars)
    kept = list(dict.fromkeys(v for v in needed if isinstance(v, Var) and v in from_closure))
    first = jaxpr.replace(constvars=[], invars=jaxpr.constvars, outvars=kept, eqns=now)
    rest = jaxpr.replace(constvars=[], invars=[*kept, *jaxpr.invars], eqns=later)

    def finish(*values: Array) -> Array:
        return jax.core.eval_jaxpr(rest, [], *values)[0]

    return jax.tree_util.Partial(finish, *jax.core.eval_jaxpr(first, [], *traced.consts))
