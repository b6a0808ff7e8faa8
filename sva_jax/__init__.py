"""Search-and-Attack in JAX: find a video's most vulnerable frames, and perturb only those."""

import importlib
from typing import Any

__version__ = "0.3.0"

# Names load on first use, so that `sva --help` waits for no JAX, and the core for no PyAV.
# __init__.pyi lists them again for type checkers.
_NAMES_BY_MODULE = {
    "core.api": [
        "attack_frames",
        "fewest_frames",
        "fri_scores",
        "mog_scores",
        "search_and_attack",
        "search_frames",
    ],
    "core.attacks": ["APGD", "FGSM", "PGD", "Attack"],
    "core.auto": ["Auto"],
    "core.classifier": ["Classifier"],
    "core.defences": ["BitDepth", "Defence", "GaussianNoise", "TemporalSmoothing", "defend"],
    "core.l21": ["L21"],
    "core.losses": ["cross_entropy", "log_odds"],
    "core.method": ["Method", "Strategy"],
    "core.names": ["as_method"],
    "core.problem": ["Problem", "Region"],
    "core.result": ["Result", "Selection", "Status"],
    "core.scores": ["FRI", "MoG", "Score"],
    "core.searches": [
        "Choice",
        "Dense",
        "Greedy",
        "Random",
        "Search",
        "Section",
        "TopN",
        "Uniform",
    ],
    "core.spec": ["ClipSpec"],
    "core.usage": ["Usage"],
    "data.compression": ["compress"],
    "data.video": ["read_clip", "write_clip"],
    "experiments.attacked": ["AttackedVideo"],
    "experiments.evaluation.run": ["evaluate"],
    "experiments.finetuning.run": ["finetune"],
    "experiments.reporting.report": ["write_report"],
    "experiments.whole_video.api": ["attack_video"],
    "models.network": ["Network"],
    "models.loading": ["load_model", "save_model"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
