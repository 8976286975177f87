"""Universal attacks from queries alone, for one ε. The limit is on all queries together."""

import numpy as np
from numpy.random import Generator

from spoofcell.attacks.ascent import per_row
from spoofcell.attacks.budget import Budget
from spoofcell.attacks.params import Steps, StepSize
from spoofcell.attacks.scores import simba
from spoofcell.attacks.target import Target
from spoofcell.types import Array


def uap_simba(
    target: Target, positions_m: Array, budget: Budget, rng: Generator, *, sweeps: Steps = 3
) -> Array:
    """SimBA on the smoothed success rate of one batch of drops, as large as the queries allow."""
    # The first sweep tries two moves for each coordinate, and later sweeps only one.
    trials = (sweeps + 1) * len(budget.axes()) + 1
    drops = np.arange(np.clip(target.remaining(np.arange(1)) // trials, 1, len(positions_m)))
    pooled = _Pooled(target, positions_m[drops], budget)
    anywhere = budget.limits.model_copy(update={"inside_cell": False})
    origin = np.zeros_like(positions_m[:1])
    return simba(pooled, origin, Budget(budget.network, budget.epsilon_m.item(), anywhere), rng)


class _Pooled(Target):
    """A batch of drops as one report, whose positions are the shift that they share."""

    def __init__(self, target: Target, positions_m: Array, budget: Budget) -> None:
        super().__init__()
        self._target, self._pool, self._budget = target, positions_m, budget
        self._softness = 0.0

    def _margin(self, positions_m: Array, drops: Array) -> Array:
        if not len(drops):
            return np.zeros(0)
        spoofed = self._budget.apply(positions_m, self._pool)
        margin = self._target.margin(spoofed, np.arange(len(spoofed)))
        self._softness = self._softness or float(margin.std()) + 1e-6
        # Less 1 keeps it negative: a batch is never finished.
        return np.asarray(self._target.soften(margin, self._softness).mean(keepdims=True) - 1)

    def _remaining(self, drops: Array, share: float) -> Array:
        return self._target.remaining_each(drops) // len(self._pool)


def uap_decision(
    target: Target,
    positions_m: Array,
    budget: Budget,
    rng: Generator,
    *,
    steps: Steps = 20,
    step_size: StepSize = 0.3,
) -> Array:
    """Evolve a distribution over the budget's corners towards those that were infeasible.

    Every query tries its own corner on its own drop, so each one-bit answer informs all
    coordinates. The result is the distribution's most likely corner.
    """
    queries = target.remaining(np.arange(1))
    steps = min(steps, queries)
    leaning = np.zeros((1, *budget.network.shape), np.float32)
    for _ in range(steps):
        drops = rng.integers(len(positions_m), size=min(queries // steps, 50_000))
        noise = rng.standard_normal((len(drops), *budget.network.shape), np.float32)
        shifts = budget.epsilon_m * budget.direction(leaning + noise)
        votes = target.margin(budget.apply(shifts, positions_m[drops]), drops)
        slope = (per_row(votes - votes.mean()) * noise).mean(axis=0)
        leaning += step_size * slope / (np.sqrt((slope**2).mean()) + 1e-12)
    shift: Array = budget.epsilon_m * budget.direction(leaning)
    return shift
