"""Upper bounds on a cell's total power over a box of positions.

On an interval, a convex activation lies between its chord and the parallel tangent, so it equals
slope·z + offset + e with |e| ≤ slack. Substituting these from a layer back to the positions gives
that layer's bounds. The total also gets a second pass, in which each activation is replaced by its
chord where it raises the total and by a well-placed tangent where it lowers it (as in CROWN).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spoofcell.certificates.layers import Layer, activate
from spoofcell.types import Array


class _Relaxed(NamedTuple):
    low: Array
    high: Array
    slope: Array
    chord_offset: Array
    slack: Array


def interval_bound(layers: Sequence[Layer], positions: Array, radii: Array) -> Array:
    """[n]: the bound from plain intervals, for flat `positions` [n, d] and `radii` [n, 1]."""
    centres, spreads = [positions], [np.broadcast_to(radii, positions.shape)]
    for layer in layers:
        centre = _affine(layer, centres)
        spread = sum(spreads[source] @ np.abs(weight) for source, weight in layer.weights.items())
        low, high = activate(centre - spread, layer), activate(centre + spread, layer)
        centres.append((low + high) / 2)
        spreads.append((high - low) / 2)
    return high[:, 0]


def linear_bound(layers: Sequence[Layer], positions: Array, radii: Array) -> Array:
    """[n]: the bound from linear relaxations."""
    centres, relaxed = [positions], list[_Relaxed]()
    for layer in layers:
        centre, spread = _affine(layer, centres), _spread(layers, relaxed, radii)
        relaxed.append(found := _relax(layer, centre - spread, centre + spread))
        centres.append(found.slope * centre + found.chord_offset - found.slack)
    bound: Array = np.minimum(
        relaxed[-1].high[:, 0], _signed_bound(layers, relaxed, positions, radii)
    )
    return bound


def _affine(layer: Layer, sources: Sequence[Array]) -> Array:
    total: Array = np.tile(layer.bias, (len(sources[0]), 1))
    for source, weight in layer.weights.items():
        total += sources[source] @ weight
    return total


def _spread(layers: Sequence[Layer], relaxed: Sequence[_Relaxed], radii: Array) -> Array:
    """[n, units]: how far the next layer's input can be from its centre."""
    layer = layers[len(relaxed)]
    # Per source: how each unit of this layer depends on it, [n or 1, units, source's width].
    effects: dict[int, Array] = {source: w.T[None] for source, w in layer.weights.items()}
    spread = np.zeros((len(radii), len(layer.bias)))
    for source in range(len(relaxed), 0, -1):
        if (effect := effects.pop(source, None)) is not None:
            earlier = relaxed[source - 1]
            spread += (np.abs(effect) @ earlier.slack[..., None])[..., 0]
            scaled = (effect * earlier.slope[:, None]).reshape(-1, effect.shape[-1])
            for below, weight in layers[source - 1].weights.items():
                passed = (scaled @ weight.T).reshape(*spread.shape, -1)
                effects[below] = effects[below] + passed if below in effects else passed
    return spread + radii * np.abs(effects[0]).sum(axis=-1) if effects else spread


def _relax(layer: Layer, low: Array, high: Array) -> _Relaxed:
    at_low = activate(low, layer)
    slope = ((activate(high, layer) - at_low) / np.maximum(high - low, 1e-12)).clip(0, 1)
    # The slope is only a choice: both offsets are exact for whichever was chosen.
    chord_offset = np.maximum(at_low - slope * low, activate(high, layer) - slope * high)
    slack = (chord_offset - _lowest_offset(layer, slope, low, high)) / 2
    return _Relaxed(low, high, slope, chord_offset, slack)


def _lowest_offset(layer: Layer, slope: Array, low: Array, high: Array) -> Array:
    """The least of activation(z) − slope·z over [low, high]."""
    if layer.activation == "Elu" and layer.alpha:
        touch = np.log(np.clip(slope / layer.alpha, 1e-300, 1))
    else:
        touch = np.where(slope < layer.alpha, low, 0)
    touch = touch.clip(low, high)
    offset: Array = activate(touch, layer) - slope * touch
    return offset


def _signed_bound(
    layers: Sequence[Layer], relaxed: Sequence[_Relaxed], positions: Array, radii: Array
) -> Array:
    effects = {len(layers): np.ones((len(positions), 1))}
    bound = np.zeros(len(positions))
    for source in range(len(layers), 0, -1):
        layer, found, effect = layers[source - 1], relaxed[source - 1], effects.pop(source)
        middle = (found.low + found.high) / 2
        bent = layer.alpha * (np.exp(np.minimum(middle, 0)) if layer.activation == "Elu" else 1)
        tangent = np.where((middle > 0) | (layer.activation is None), 1, bent)
        below = _lowest_offset(layer, tangent, found.low, found.high)
        bound += (effect * np.where(effect > 0, found.chord_offset, below)).sum(axis=-1)
        effect = effect * np.where(effect > 0, found.slope, tangent)
        bound += effect @ layer.bias
        for earlier, weight in layer.weights.items():
            effects[earlier] = effects.get(earlier, 0) + effect @ weight.T
    effect = effects.get(0, np.zeros_like(positions))
    total: Array = bound + (effect * positions + radii * np.abs(effect)).sum(axis=-1)
    return total
