"""Stateless defences: each adds operators before or after the allocator's own graph."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from spoofcell.models.builder import Builder, Dense
from spoofcell.models.model import INPUT

# Keeps a rescaled cell under the limit whatever float32 does to its sum, for any K up to 100.
ROUNDING_ROOM = 1e-5


@dataclass
class Workbench:
    """The graph under construction, and a way to load shipped weights by file name."""

    builder: Builder
    load: Callable[[str], bytes]
    noise: list[str] = field(default_factory=list)

    def uniform(self) -> str:
        """Fresh numbers in [0, 1) for every coordinate of every report."""
        self.noise.append(self.builder.op("RandomUniformLike", INPUT))
        return self.noise[-1]


Transform = Callable[[Workbench, str, float], str]
"""(workbench, positions or powers, the defence's setting) → the new positions or powers."""


def rescale(bench: Workbench, powers: str, _setting: float) -> str:
    """Scale an over-budget cell down to the limit."""
    op, limit = bench.builder.op, bench.builder.network.p_max_mw
    usable = op("Clip", op("Where", op("IsNaN", powers), 0.0, powers), 0.0, 1e6 * limit)
    load = op("Div", op("ReduceSum", usable, [2]), limit * (1 - ROUNDING_ROOM))
    return op("Div", usable, op("Max", load, 1.0))


def quantize(bench: Workbench, positions: str, step_m: float) -> str:
    """Round every coordinate to a grid of this many metres."""
    op = bench.builder.op
    return op("Mul", op("Round", op("Div", positions, step_m)), step_m)


def randomize(bench: Workbench, positions: str, radius_m: float) -> str:
    """Add uniform noise of up to this many metres to every coordinate."""
    op = bench.builder.op
    return op("Add", positions, op("Mul", op("Sub", bench.uniform(), 0.5), 2 * radius_m))


def prune(bench: Workbench, positions: str, share: float) -> str:
    """Replace this share of the coordinates, chosen at random, by their mean."""
    op = bench.builder.op
    return op(
        "Where", op("Less", bench.uniform(), share), bench.builder.network.centres_m, positions
    )


def denoise(bench: Workbench, positions: str, _setting: float) -> str:
    """Pass each user's position through a denoising autoencoder."""
    builder, op, network = bench.builder, bench.builder.op, bench.builder.network
    scores = op("Reshape", builder.standardize(positions), [-1, 2])
    with np.load(io.BytesIO(bench.load("denoiser.npz"))) as file:
        *hidden, last = (Dense(file[f"weight{i}"], file[f"bias{i}"]) for i in range(len(file) // 2))
    cleaned = builder.dense(scores, [*(layer._replace(activation="Elu") for layer in hidden), last])
    offsets = op("Mul", op("Reshape", cleaned, [-1, *network.shape]), network.std_m)
    return op("Add", offsets, network.centres_m)
