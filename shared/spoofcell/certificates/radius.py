"""The certified radius: no shift of up to this many metres per coordinate breaks a cell."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from spoofcell.certificates.bounds import interval_bound, linear_bound
from spoofcell.certificates.layers import read_layers
from spoofcell.models.model import Model
from spoofcell.types import Array, Progress, silent

# The bounds are for exact arithmetic. This share of the limit is kept free for float32's rounding,
# which is about a hundredth of it on the built-in models.
ROUNDING_ROOM = 2e-5
SMALLEST_M, LARGEST_M = 0.001, 1000.0
HALVINGS = 10
NUMBERS_AT_ONCE = 100_000


def certified_radii(
    model: Model,
    positions_m: Array,
    cells: Sequence[int] | None = None,
    *,
    method: Literal["linear", "interval"] = "linear",
    progress: Progress = silent,
) -> Array:
    """[n, cells] proven radii in metres, within 1.4% of the method's best, or else 0."""
    network, bound = model.network, linear_bound if method == "linear" else interval_bound
    cells = range(network.cells) if cells is None else cells
    flat = network.check_positions(positions_m).reshape(len(positions_m), -1).astype(np.float64)
    radii = np.zeros((len(flat), len(cells)))
    for column, cell in enumerate(cells):
        layers = read_layers(model, cell)
        size = max(
            NUMBERS_AT_ONCE // max(w.size for k in layers for w in [k.bias, *k.weights.values()]), 4
        )
        for start in range(0, len(flat), size):
            drops = flat[start : start + size]
            low, high = np.full((2, len(drops)), [[SMALLEST_M], [LARGEST_M]])
            for _ in range(HALVINGS):
                middle = np.sqrt(low * high)
                safe = bound(layers, drops, middle[:, None]) <= network.p_max_mw * (
                    1 - ROUNDING_ROOM
                )
                low, high = np.where(safe, middle, low), np.where(safe, high, middle)
            radii[start : start + size, column] = np.where(low > SMALLEST_M, low, 0)
            progress((column + (start + len(drops)) / len(flat)) / len(cells))
    return np.floor(radii * 1000) / 1000
