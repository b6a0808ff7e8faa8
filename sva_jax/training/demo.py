"""Trains the demo model and stores it in the package: python -m sva_jax.training.demo"""

import dataclasses

import numpy as np
import optax
from rich.progress import track

from sva_jax.datasets.motions import draw_motion
from sva_jax.models.loading import load_model, save_model
from sva_jax.models.zoo import ASSETS, ZOO
from sva_jax.training.step import Trainer

STEPS, BATCH_SIZE, TEST_BATCHES = 400, 16, 25


def main() -> None:
    model = load_model("demo", "random")
    spec, names = ZOO["demo"].preprocessing.spec, ZOO["demo"].class_names
    generator = np.random.default_rng(0)

    def draw_batch() -> tuple[np.ndarray, np.ndarray]:
        labels = generator.integers(len(names), size=BATCH_SIZE)
        clips = [draw_motion(names[label], spec, generator) for label in labels]
        return np.stack(clips), labels

    module = model.apply_fn.module  # type: ignore[attr-defined]
    optimiser = optax.adamw(optax.cosine_onecycle_schedule(STEPS, 5e-3), weight_decay=0.05)
    # A stem that starts blind to whatever stands still finds the motion far sooner.
    stem = model.params["params"]["stem"]
    stem["kernel"] -= stem["kernel"].mean(axis=0, keepdims=True)
    trainer = Trainer(module, optimiser)
    state, step = trainer.start(model.params), trainer.stepper()
    for _ in track(range(STEPS), "Training"):
        state, _ = step(state, *draw_batch())

    model = dataclasses.replace(model, params=state.variables)
    tests = (draw_batch() for _ in range(TEST_BATCHES))
    right = sum(int((model(clips).argmax(-1) == labels).sum()) for clips, labels in tests)
    print(f"Right on {right} of {TEST_BATCHES * BATCH_SIZE} new clips.")
    save_model(ASSETS / "demo.safetensors", model)


if __name__ == "__main__":
    main()
