"""Procedurally drawn clips of a shape in motion. No single frame gives the class away."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8

from sva_jax.core.spec import ClipSpec

# For each class: the velocity along x and y, the rate of turning, and the rate of growth.
MOTIONS = {
    "left": (-1, 0, 0, 0),
    "right": (1, 0, 0, 0),
    "up": (0, -1, 0, 0),
    "down": (0, 1, 0, 0),
    "clockwise": (0, 0, 1, 0),
    "anticlockwise": (0, 0, -1, 0),
    "growing": (0, 0, 0, 1),
    "shrinking": (0, 0, 0, -1),
}


def draw_motions(spec: ClipSpec, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Clips that take the classes in turn, and their labels."""
    generator, labels = np.random.default_rng(seed), np.arange(count) % len(MOTIONS)
    return np.stack([draw_motion([*MOTIONS][label], spec, generator) for label in labels]), labels


def draw_motion(
    motion: str,
    spec: ClipSpec,
    generator: np.random.Generator,
    colour: Sequence[float] | None = None,
) -> UInt8[np.ndarray, "T H W 3"]:
    """A flower of random size, place and colour that moves over a wavy, noisy background."""
    uniform = generator.uniform
    time = np.linspace(-1, 1, spec.num_frames)[:, None, None] * uniform(0.6, 1)
    y, x = np.meshgrid(*[np.linspace(-1, 1, spec.crop)] * 2, indexing="ij")
    along_x, along_y, turning, growth = MOTIONS[motion]

    dx = x - uniform(-0.3, 0.3) - 0.45 * along_x * time
    dy = y - uniform(-0.3, 0.3) - 0.45 * along_y * time
    angle = np.arctan2(dy, dx) - uniform(0, 2 * np.pi) - 1.8 * turning * time
    radius = uniform(0.35, 0.5) * np.exp(0.55 * growth * time)
    outline = radius * (1 + 0.35 * np.cos(generator.integers(3, 6) * angle))
    cover = np.clip((outline - np.hypot(dx, dy)) * spec.crop / 2 + 0.5, 0, 1)

    waves = np.sin(np.stack([x, y, np.ones_like(x)], axis=-1) @ uniform(-5, 5, (3, 3)))
    background = uniform(0.4, 0.55, 3) + 0.025 * waves
    faint = uniform(0.03, 0.1, 3)
    added = faint if colour is None else np.array(colour)
    pixels = background + cover[..., None] * added + generator.normal(0, 0.002, spec.shape)
    return (np.clip(pixels, 0, 1) * 255).round().astype(np.uint8)
