"""Search-and-Attack in JAX: find a video's most vulnerable frames, and perturb only those."""

import importlib
import time
from typing import Any

__version__ = "0.4.0"
_imported_at = time.time_ns()  # source files that are newer may not be the code that runs

# Names load on first use, so that `sva --help` waits for no JAX, and the core for no PyAV.
# __init__.pyi lists them again for type checkers.
_NAMES_BY_MODULE = {
    "engine.api": [
        "attack_frames",
        "fewest_frames",
        "fri_scores",
        "mog_scores",
        "search_and_attack",
        "search_frames",
    ],
    "methods.attacks": ["APGD", "FGSM", "PGD", "Attack"],
    "methods.auto": ["Auto"],
    "engine.classifier": ["Classifier"],
    "defences.defence": ["Defence"],
    "defences.defend": ["defend"],
    "defences.noise": ["GaussianNoise"],
    "defences.quantisation": ["BitDepth"],
    "defences.smoothing": ["TemporalSmoothing"],
    "methods.l21": ["L21"],
    "core.losses": ["cross_entropy", "log_odds"],
    "methods.method": ["Method", "Strategy"],
    "methods.names": ["as_method"],
    "core.problem": ["Problem", "Region"],
    "core.result": ["Result", "Route", "Selection", "Status"],
    "methods.scores": ["FRI", "MoG", "Score"],
    "methods.searches": [
        "Choice",
        "Dense",
        "Greedy",
        "Random",
        "Search",
        "Section",
        "TopN",
        "Uniform",
    ],
    "methods.square": ["Square"],
    "methods.stepper": ["Query", "Stepper"],
    "core.spec": ["ClipSpec"],
    "core.usage": ["Usage"],
    "video.compression": ["H264", "compress"],
    "video.clips": ["read_clip"],
    "video.writing": ["write_clip"],
    "video_attack.attacked": ["AttackedVideo"],
    "evaluation.run": ["evaluate"],
    "training.run": ["finetune"],
    "runs.records": ["read_records"],
    "reporting.report": ["write_report"],
    "video_attack.api": ["attack_video"],
    "models.adapters.pytorch": ["from_torch"],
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
