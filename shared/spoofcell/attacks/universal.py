"""Universal attacks from gradients: one shift for every report, crafted before any is seen.

`positions_m` is a pool of the attacker's own drops. Each attack works on all its restarts and all
the budget's values of ε at once, and returns one shift for each ε: [budgets, L, K, 2].
"""

import numpy as np
from numpy.random import Generator

from spoofcell.attacks.ascent import Adam
from spoofcell.attacks.budget import Budget
from spoofcell.attacks.minimal import halvings_for, smallest_success
from spoofcell.attacks.params import Fraction, Restarts, Samples, Steps, StepSize
from spoofcell.attacks.target import Target
from spoofcell.types import Array

JUDGING_DROPS = 1500


def uap_accumulative(
    target: Target,
    positions_m: Array,
    budget: Budget,
    rng: Generator,
    *,
    samples: Samples = 1500,
    restarts: Restarts = 8,
    passes: Steps = 1,
    accuracy: Fraction = 0.01,
) -> Array:
    """Add up the minimum perturbations of the drops that still resist (A3, A4, Algorithm 2)."""
    orders = np.tile(draw_samples(len(positions_m), samples, restarts, rng), passes)
    shifts = accumulate(target, positions_m, budget, orders, halvings_for(accuracy))
    return best_of(shifts, target, positions_m, budget)


def accumulate(
    target: Target, positions_m: Array, budget: Budget, orders: Array, halvings: int
) -> Array:
    """Algorithm 2 for each row of drops in `orders`: [restarts, budgets, L, K, 2]."""
    budgets = len(budget.epsilon_m)
    epsilon = np.tile(budget.epsilon_m, (len(orders), 1, 1, 1))
    shifts = np.zeros((len(epsilon), *budget.network.shape), np.float32)

    def absorb(drops: Array) -> None:
        spoofed = budget.apply(shifts, positions_m[drops])
        margin, gradient = target.gradient(spoofed, drops)
        rows = np.flatnonzero(margin <= 0)
        if rows.size:
            start, drops, direction = spoofed[rows], drops[rows], budget.direction(gradient[rows])
            size = smallest_success(
                lambda size: target.margin(start + size * direction, drops) > 0,
                epsilon[rows],
                halvings,
            )
            shifts[rows] = budget.project(shifts[rows] + size * direction, None, epsilon[rows])

    for done, column in enumerate(orders.T):
        target.progress(done / orders.shape[1])
        absorb(column.repeat(budgets))
    return shifts.reshape(len(orders), budgets, *budget.network.shape)


def uap_pca(
    target: Target,
    positions_m: Array,
    budget: Budget,
    rng: Generator,
    *,
    samples: Samples = 1500,
    restarts: Restarts = 1,
) -> Array:
    """The sign of the gradients' first principal direction (A5, A6, Algorithm 3)."""
    orders = draw_samples(len(positions_m), samples, restarts, rng)
    drops, places = np.unique(orders, return_inverse=True)
    gradients = target.gradient(positions_m[drops], drops)[1]
    return best_of(principal_shifts(gradients, places, budget), target, positions_m, budget)


def uap_svd(
    target: Target,
    positions_m: Array,
    budget: Budget,
    rng: Generator,
    *,
    samples: Samples = 1500,
    restarts: Restarts = 1,
) -> Array:
    """The first singular vector of the drops' own attack directions, each of equal weight."""
    orders = draw_samples(len(positions_m), samples, restarts, rng)
    drops, places = np.unique(orders, return_inverse=True)
    directions = budget.direction(target.gradient(positions_m[drops], drops)[1])
    return best_of(principal_shifts(directions, places, budget), target, positions_m, budget)


def principal_shifts(vectors: Array, orders: Array, budget: Budget) -> Array:
    """[2·restarts, budgets, L, K, 2]: full shifts along ± the first right singular vector."""
    flat = vectors.reshape(len(vectors), -1).astype(np.float64)
    first = np.stack([np.linalg.eigh(flat[o].T @ flat[o]).eigenvectors[:, -1] for o in orders])
    directions = budget.direction(first.reshape(-1, 1, *budget.network.shape).astype(np.float32))
    shifts: Array = budget.epsilon_m * np.concatenate([directions, -directions])
    return shifts


def uap_optimized(
    target: Target,
    positions_m: Array,
    budget: Budget,
    rng: Generator,
    *,
    steps: Steps = 200,
    restarts: Restarts = 24,
    batch: Samples = 64,
    step_size: StepSize = 0.2,
) -> Array:
    """Projected Adam on a smoothed success rate. One restart begins at the PCA shift."""
    pool = _unbroken(target, positions_m)
    shifts = 0.3 * budget.epsilon_m * budget.random_directions([restarts, 1], rng)
    shifts[0] = principal = uap_pca(target, positions_m, budget, rng)
    moments = Adam(shifts)
    for step in range(steps):
        target.progress(step / steps)
        left = 1 - step / steps
        drops = rng.choice(pool, batch)
        spoofed = budget.apply(shifts[:, :, None], positions_m[drops])
        margin, gradient = target.gradient(spoofed, drops)
        # The smoothing follows the margins' size, so it suits any victim and any budget.
        softness = (0.15 + 0.35 * left) * np.median(np.abs(margin), axis=-1, keepdims=True) + 1e-6
        weights = 1 - target.soften(margin, softness) ** 2 if target.has_threshold else margin**0
        slope = np.einsum("rbn,rbnlkd->rblkd", weights, gradient)
        move = step_size * left * budget.epsilon_m * moments.direction(slope, step)
        shifts = budget.project(shifts + move)
    return best_of(np.concatenate([shifts, principal[None]]), target, positions_m, budget)


def draw_samples(pool: int, samples: int, restarts: int, rng: Generator) -> Array:
    """[restarts, samples]: each Monte-Carlo run's own drops, in its own order."""
    return np.stack([rng.choice(pool, min(samples, pool), replace=False) for _ in range(restarts)])


def best_of(candidates: Array, target: Target, positions_m: Array, budget: Budget) -> Array:
    """For each budget, the candidate [candidates, budgets, L, K, 2] that breaks the most drops.

    It is judged on the attacker's own pool and model, never on test drops.
    """
    drops = _unbroken(target, positions_m[:JUDGING_DROPS])
    pool, best = positions_m[drops], []
    for rivals in candidates.swapaxes(0, 1):
        distinct = np.unique(rivals, axis=0)
        margins = np.stack([target.margin(budget.apply(shift, pool), drops) for shift in distinct])
        ranking = np.lexsort([margins.mean(axis=1), (margins > 0).sum(axis=1)])
        best.append(distinct[ranking[-1]])
    return np.stack(best)


def _unbroken(target: Target, positions_m: Array) -> Array:
    """The drops that an attack could gain: all of them, if none is feasible to begin with."""
    drops = np.arange(len(positions_m))
    unbroken: Array = drops[target.margin(positions_m, drops) <= 0]
    return unbroken if unbroken.size else drops
