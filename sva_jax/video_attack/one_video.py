"""One video from start to end: attack it, and save the clip, the record and the pictures."""

import dataclasses
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from math import ceil
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sva_jax import __version__
from sva_jax.core.classes import check_finite, top_classes
from sva_jax.core.pixels import whole_levels
from sva_jax.core.result import Result, Route, Status
from sva_jax.core.verdict import decide
from sva_jax.engine.api import attack_soon, search_and_attack
from sva_jax.engine.checks import check_count, check_eps
from sva_jax.engine.classifier import Classifier
from sva_jax.files import staged
from sva_jax.methods.auto import Auto
from sva_jax.methods.method import Strategy
from sva_jax.methods.names import method_name
from sva_jax.runs.outcomes import rank_of
from sva_jax.runs.programs import call_cached, classify
from sva_jax.video.sampling import SampledClip
from sva_jax.video_attack.attacked import AttackedClip
from sva_jax.video_attack.destinations import RESULT_FILES
from sva_jax.video_attack.source import Source

RESULT_VERSION = 2
_WIDTH_STEP = 8  # so N from 1 to 8 share one program


@dataclass(frozen=True)
class Settings:
    """What was asked for. `model`, `weights` and `defence` are only recorded."""

    model: str
    weights: str | None
    method: Strategy
    num_frames: int
    eps: float
    seed: int = 0
    label: int | None = None
    target: int | None = None
    whole_video: bool = False
    top_k: int = 1
    defence: str | None = None
    chunk_size: int | None = None

    def check(self, model: Classifier) -> None:
        """Raises now what the attack would raise on every video."""
        assert model.spec is not None
        check_count("The number of frames", self.num_frames, 0, model.spec.num_frames)
        check_eps(self.eps, np.uint8)
        if not 1 <= self.top_k < (classes := len(model.class_names or ())):
            raise ValueError(f"--top-k must be from 1 to {classes - 1}, but is {self.top_k}.")


@dataclass(frozen=True)
class VideoAttack:
    """One video's result, without the batch axis."""

    video: str
    attacked: AttackedClip
    model: Classifier
    settings: Settings
    label: int
    nothing_to_attack: str | None  # the reason

    def record(self) -> dict[str, Any]:
        """The contents of result.json."""
        settings, result, names = self.settings, self.attacked.result, self.model.class_names
        assert names is not None and self.model.spec is not None
        unfooled = "survived" if result.status == Status.OK else "inconclusive"
        outcome = "fooled" if result.success else unfooled
        change = np.abs(self.attacked.differences)
        return {
            "version": RESULT_VERSION,
            "video": self.video,
            "outcome": "nothing to attack" if self.nothing_to_attack else outcome,
            "reason": self.nothing_to_attack,
            "success": bool(result.success),
            "frames": self.attacked.frames,
            "source_frames": self.attacked.source_frames,
            "label": names[self.label],
            "label_source": "prediction" if settings.label is None else "given",
            "target": None if settings.target is None else names[settings.target],
            **_prediction("clean", result.clean_logits, names),
            **_prediction("adversarial", result.logits, names),
            "largest_change_in_levels": int(change.max(initial=0)),
            "adversarial_rank": rank_of(self.label, np.asarray(result.logits)),
            "mean_change_in_levels": float(change.sum()) / self.attacked.size,
            "ssim": self.attacked.ssim,
            "route": Route(int(result.route)).name.lower(),
            "queries": int(result.queries),
            "status": Status(int(result.status)).name.lower(),
            "forward_passes": int(result.forward_passes),
            "gradient_passes": int(result.gradient_passes),
            "scores": self.attacked.scores,
            "clip_source_frames": self.attacked.sampled.source_frames.tolist(),
            "damaged_video": self.attacked.sampled.footage.damage is not None,
            "settings": {
                "model": settings.model,
                "weights": settings.weights,
                "defence": settings.defence,
                "spec": dataclasses.asdict(self.model.spec),
                "method": method_name(settings.method),
                "method_parts": settings.method.to_dict(),
                "num_frames": settings.num_frames,
                "eps": settings.eps,
                "eps_in_levels": int(whole_levels(settings.eps)),
                "top_k": settings.top_k,
                "whole_video": settings.whole_video,
                "seed": settings.seed,
                "sva_jax": __version__,
                "jax": jax.__version__,
            },
        }

    def save(self, folder: Path, *, overwrite: bool = False) -> None:
        """Writes `RESULT_FILES`: all of them, or none."""
        from sva_jax.video_attack import preview  # Matplotlib loads slowly
        from sva_jax.video_attack.summary_figure import draw_summary

        record = self.record()
        with staged(folder, merge=overwrite) as draft:
            draft.mkdir()
            clip_file, figure_file, preview_file, record_file = (
                draft / name for name in RESULT_FILES
            )
            clean, names = self.attacked.sampled.clip, self.model.class_names or ()
            slides = preview.slides(record, clean, np.asarray(self.attacked.result.adversarial))
            with ThreadPoolExecutor(1) as beside:
                previewing = beside.submit(preview.write_mp4, preview_file, slides)
                self.attacked.write(clip_file)
                figure_file.write_bytes(draw_summary(record, clean, self.attacked.result, names))
                previewing.result()
            record_file.write_text(
                json.dumps(record, indent=2, ensure_ascii=False, allow_nan=False) + "\n",
                "utf-8",
                "backslashreplace",
            )


def start_attack(
    video: str, sampled: SampledClip, model: Classifier, settings: Settings
) -> Callable[[], VideoAttack]:
    """Returns once the attack is compiled and running. Call the result to wait for it."""
    source = Source(model, sampled) if settings.whole_video else None
    victim, frames = (source.model, source.frames) if source else (model, sampled.clip)
    top_k, target = settings.top_k, settings.target
    attack = partial(_attack, victim, frames, settings)
    if source:
        logits = source.clean_logits
    elif _is_brief(settings) and not model.random:  # so there is only one program to compile
        logits = np.asarray(attack(0, settings.num_frames, eps=0).clean_logits[0])
    else:
        logits = classify(model, sampled.clip)
    check_finite(logits, video)
    label = int(logits.argmax()) if settings.label is None else settings.label
    reason = _why_not_attack(logits, label, target, top_k)
    running = attack(label, 0 if reason else min(settings.num_frames, len(frames)), settings.eps)

    def wait() -> VideoAttack:
        result = jax.tree.map(itemgetter(0), jax.device_get(running))
        attacked = (
            source.attacked(result, label, target, top_k=top_k)
            if source
            else AttackedClip(result, sampled)
        )
        if reason:
            result = dataclasses.replace(attacked.result, success=np.False_)  # type: ignore[arg-type]
            attacked = dataclasses.replace(attacked, result=result)
        return VideoAttack(video, attacked, model, settings, label, reason)

    return wait


def _is_brief(settings: Settings) -> bool:
    """Whether compiling would be most of the wait, however the attack goes."""
    method = settings.method
    is_short = isinstance(method, Auto) and method.effort <= Auto.effort
    return is_short and settings.num_frames > 0 and not settings.whole_video


def _attack(
    model: Classifier, clip: Any, settings: Settings, label: int, count: int, eps: float
) -> Result:
    inputs = model, clip[None], np.array([label]), jax.random.key(np.uint32(settings.seed))
    options: dict[str, Any] = {
        "eps": np.float32(eps),
        "method": settings.method,
        "targets": None if settings.target is None else np.array([settings.target]),
        "top_k": settings.top_k,
        "chunk_size": settings.chunk_size,
    }
    if not _is_brief(settings):
        return call_cached(search_and_attack, *inputs, num_frames=count, **options)
    width = min(ceil(settings.num_frames / _WIDTH_STEP) * _WIDTH_STEP, len(clip))
    return call_cached(attack_soon, *inputs, np.array([count]), width=width, **options)


def _why_not_attack(logits: np.ndarray, label: int, target: int | None, top_k: int) -> str | None:
    if target is not None and decide(logits, logits, label, target, top_k=top_k).success:
        if top_k == 1:
            return "the prediction is already the target"
        return f"the target is already in the top {top_k}"
    if decide(logits, logits, label, top_k=top_k).success:
        if top_k == 1:
            return "the clip is already misclassified"
        return f"the label is already out of the top {top_k}"
    return None


def _prediction(prefix: str, logits: Any, names: tuple[str, ...]) -> dict[str, Any]:
    (best,) = top_classes(logits, names, 1) or [
        dict.fromkeys(["class", "class_index", "probability"])
    ]
    return {f"{prefix}_{field}": value for field, value in best.items()}
