"""Per-report gradient attacks that move as little as they can."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from spoofcell.attacks.ascent import Adam, State, ascend, per_row
from spoofcell.attacks.budget import Budget
from spoofcell.attacks.params import Fraction, Steps, StepSize
from spoofcell.attacks.target import Target
from spoofcell.types import Array


def smallest_success(succeeds: Callable[[Array], Array], largest: Array, halvings: int) -> Array:
    """Bisect [0, `largest`] row by row. A row that never succeeds keeps `largest`."""
    low, high = np.zeros_like(largest), largest
    for _ in range(halvings):
        middle = (low + high) / 2
        success = succeeds(middle).reshape(middle.shape)
        low, high = np.where(success, low, middle), np.where(success, middle, high)
    return high


def halvings_for(accuracy: float) -> int:
    """The steps of Algorithm 1 until its interval is within `accuracy` of the budget."""
    return math.ceil(-math.log2(accuracy))


def min_perturbation(
    target: Target, positions_m: Array, budget: Budget, rng: Generator, *, accuracy: Fraction = 0.01
) -> Array:
    """The shortest step along the gradient's sign that succeeds (A2, Algorithm 1)."""
    rows = np.arange(len(positions_m))
    direction = budget.direction(target.gradient(positions_m, rows)[1])
    size = smallest_success(
        lambda size: target.margin(budget.apply(size * direction, positions_m), rows) > 0,
        per_row(np.ones(len(rows), np.float32)) * budget.epsilon_m,
        halvings_for(accuracy),
    )
    shifts: Array = size * direction
    return shifts


def deepfool(
    target: Target,
    positions_m: Array,
    budget: Budget,
    rng: Generator,
    *,
    steps: Steps = 30,
    overshoot: Fraction = 0.05,
) -> Array:
    """Repeated steps to where the linearised margin crosses zero."""

    def update(state: State) -> Array:
        direction = budget.direction(state.gradient)
        # Only the part of a step that the budget lets through gains anything.
        nudge = budget.epsilon_m / 100
        free = budget.project(state.shifts_m + nudge * direction, positions_m[state.rows])
        gain = ((free - state.shifts_m) * state.gradient).sum(axis=(1, 2, 3))
        nudges = (1 + overshoot) * np.maximum(0.01 - state.margin, 0) / np.maximum(gain, 1e-12)
        moved: Array = state.shifts_m + per_row(np.minimum(nudges, 50)) * nudge * direction
        return moved

    return ascend(target, positions_m, budget, update, steps)


def carlini_wagner(
    target: Target,
    positions_m: Array,
    budget: Budget,
    rng: Generator,
    *,
    steps: Steps = 100,
    step_size: StepSize = 0.1,
) -> Array:
    """Adam on c·margin − distance², with c raised until the goal is met."""
    moments = Adam(positions_m)
    weights = np.geomspace(0.1, 1000, steps, dtype=np.float32)

    def update(state: State) -> Array:
        pull = 2 * state.shifts_m / (budget.epsilon_m**2 + 1e-12)
        # Dividing the loss by c leaves its optimum, and keeps Adam's moments on one scale.
        gradient = state.gradient - pull / weights[state.step]
        direction = moments.direction(gradient, state.step, state.rows)
        moved: Array = state.shifts_m + step_size * budget.epsilon_m * direction
        return moved

    return ascend(target, positions_m, budget, update, steps)


def jsma(target: Target, positions_m: Array, budget: Budget, rng: Generator) -> Array:
    """Move the most salient user by the whole budget, one at a time, until the goal is met."""
    network, limits = budget.network, budget.limits

    def update(state: State) -> Array:
        still = ~state.shifts_m.any(axis=-1, keepdims=True)
        step = budget.epsilon_m * budget.direction(state.gradient * still)
        step = budget.confine(step, positions_m[state.rows])
        saliency = (step * state.gradient).sum(axis=-1, keepdims=True)
        if limits.per_cell:
            saliency = saliency.sum(axis=-2, keepdims=True)
        flat = saliency.reshape(len(saliency), -1)
        chosen = np.arange(flat.shape[1]) == flat.argmax(axis=1)[:, None]
        moved: Array = state.shifts_m + step * chosen.reshape(saliency.shape)
        return moved

    steps = network.cells if limits.per_cell else limits.max_users or int(budget.movable.sum())
    return ascend(target, positions_m, budget, update, min(steps, network.cells * network.users))
