"""The names of the methods: `auto`, `square`, `l21` and `search+attack`, in any letter case."""

from sva_jax.methods.attacks import APGD, FGSM, PGD, Attack
from sva_jax.methods.auto import Auto
from sva_jax.methods.fewest import Fewest
from sva_jax.methods.l21 import L21
from sva_jax.methods.method import Method, Strategy
from sva_jax.methods.scores import FRI, MoG
from sva_jax.methods.searches import Dense, Greedy, Random, Search, Section, TopN, Uniform
from sva_jax.methods.square import Square

SEARCHES: dict[str, Search] = {
    "mog": TopN(MoG()),
    "mog-s": Section(MoG()),
    "mog-g": Greedy(MoG()),
    "fri": TopN(FRI()),
    "fri-s": Section(FRI()),
    "fri-g": Greedy(FRI()),
    "uniform": Uniform(),
    "random": Random(),
    "dense": Dense(),
}
ATTACKS: dict[str, Attack] = {"fgsm": FGSM(), "pgd": PGD(), "apgd": APGD()}
METHODS: dict[str, Strategy] = {
    "auto": Auto(),
    "square": Square(),
    "l21": L21(),
    **{
        f"{search_name}+{attack_name}": Method(search, attack)
        for search_name, search in SEARCHES.items()
        for attack_name, attack in ATTACKS.items()
    },
}
DEFAULT_METHOD = "auto"


def as_method(method: str | Strategy) -> Strategy:
    """The method that a name such as "fri-g+pgd" stands for. A method is returned as it is."""
    if isinstance(method, Strategy):
        return _hashable(method)
    if (name := _tidy(method)) in METHODS:
        return METHODS[name]
    raise ValueError(
        f"Unknown method {method!r}. A name is auto, square, l21, or SEARCH+ATTACK with a search "
        f"from {', '.join(SEARCHES)} and an attack from {', '.join(ATTACKS)}."
    )


def as_attack(method: str | Method | Attack) -> Attack:
    """An attack, by itself or from a method, either of them by name."""
    found = (
        method if isinstance(method, Attack) else ATTACKS.get(_tidy(method)) or as_method(method)
    )
    if not isinstance(found, Attack | Method):
        raise ValueError(f"{found} chooses its own frames. Name an attack: {', '.join(ATTACKS)}.")
    return _hashable(found.attack if isinstance(found, Method) else found)


def method_name(method: Strategy) -> str:
    """Its name if it has one, and otherwise how it prints."""
    if isinstance(method, Fewest):
        return f"{method_name(method.method)}, fewest frames"
    return next((name for name, known in METHODS.items() if known == method), repr(method))


def _tidy(name: object) -> str:
    return "".join(str(name).lower().split())


def _hashable[PartT](part: PartT) -> PartT:
    try:
        hash(part)
    except TypeError as error:
        raise TypeError(f"{part} must be made of frozen dataclasses: {error}.") from None
    return part
