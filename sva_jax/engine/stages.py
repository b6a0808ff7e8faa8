"""What each public function does with one clip."""

import jax.numpy as jnp
from jax import Array, lax

from sva_jax.core.problem import Problem
from sva_jax.core.result import Result, Selection
from sva_jax.core.shapes import Pixels
from sva_jax.engine import stepping
from sva_jax.engine.audit import Audit, audit
from sva_jax.engine.case import Case
from sva_jax.engine.families import choose_for_all
from sva_jax.engine.machine import Machine
from sva_jax.methods.attacks import Attack
from sva_jax.methods.method import Method, Strategy, attack_key, search_key
from sva_jax.methods.scores import Score
from sva_jax.methods.searches import Choice
from sva_jax.methods.stepper import Stepper


def score(case: Case, problem: Problem, parts: tuple[Score, Attack], count: int) -> Array:
    scores, _ = parts[0].run(case.with_clean_pass(problem), parts[1], search_key(case.key))
    return jnp.where(case.is_valid, scores, 0)


def search(case: Case, problem: Problem, method: Strategy, count: int) -> Selection:
    if count == 0:
        return case.selection(problem, _no_frames())
    problem = case.with_clean_pass(problem)
    return case.selection(problem, method.choose(problem, count, case.key))


def attack(case: Case, problem: Problem, attack: Attack, count: int) -> Result:
    assert case.inputs.masks is not None
    (frames,) = jnp.nonzero(case.inputs.masks, size=problem.length, fill_value=-1)
    problem = case.with_clean_pass(problem)
    pixels, usage = attack.run(problem.region(frames), attack_key(case.key))
    return _result(case, problem, Choice(frames, usage=usage), pixels)


def search_and_attack(
    case: Case, problem: Problem, method: Strategy, count: int
) -> Result | Machine:
    if count == 0:
        return _result(case, problem, _no_frames(), problem.clip[:0])
    if isinstance(method, Stepper):
        return stepping.machine(case, problem, method, count).then(lambda end: case.result(*end))
    problem = case.with_clean_pass(problem)
    return _result(case, problem, *method(problem, count, case.key))


def sweep(
    case: Case, problem: Problem, settings: tuple[tuple[Method, int], ...], count: int
) -> Result:
    problem = case.with_clean_pass(problem)
    choices = choose_for_all(problem, settings, case.key)
    region_of = problem.regions(choices.frames.shape[1])

    def attack_one(choice: Choice) -> tuple[Choice, Pixels]:
        pixels, usage = settings[0][0].attack.run(region_of(choice.frames), attack_key(case.key))
        return choice._replace(usage=choice.usage + usage), pixels

    def result(answer: tuple[Choice, Pixels]) -> Result:
        return case.result(problem, case.judge(problem, clean_logits, *answer))

    answers = lax.map(attack_one, choices)
    clean_logits = case.clean_logits(problem)(problem.shared)
    return lax.map(result, answers)


def check_gradient(case: Case, problem: Problem, _: None, count: int) -> Audit:
    assert case.inputs.masks is not None
    return audit(case.with_clean_pass(problem), case.inputs.masks, case.clean_key)


def _result(case: Case, problem: Problem, choice: Choice, pixels: Pixels) -> Result:
    clean_logits = case.clean_logits(problem)(problem.shared)
    return case.result(problem, case.judge(problem, clean_logits, choice, pixels))


def _no_frames() -> Choice:
    return Choice(jnp.zeros(0, int))
