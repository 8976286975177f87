"""Universal attacks from gradients: one shift for every report, crafted before any is seen.

`positions_m` is a pool of the attacker's own drops. Each attack works on all its restarts and all
the budget's values of ε at once, and returns one shift for each ε: [budgets, L, K, 2].
"""

import numpy as np
from numpy.random import Generator

from spoofcell.attacks.ascent import Adam, per_row
from spoofcell.attacks.budget import Budget
from spoofcell.attacks.minimal import halvings_for, smallest_success
from spoofcell.attacks.params import Directions, Fraction, Restarts, Samples, Steps, StepSize
from spoofcell.attacks.target import Target
from spoofcell.types import Array, Progress, stage

JUDGING_DROPS = 1500
FINALIST_RATIO = 6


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
    firsts = np.stack([_singular_vectors(gradients[own])[0] for own in places])
    return _best_along(firsts, target, positions_m, budget)


def uap_svd(
    target: Target,
    positions_m: Array,
    budget: Budget,
    rng: Generator,
    *,
    samples: Samples = 1500,
    components: Directions = 10,
) -> Array:
    """The best of the leading singular vectors of the drops' own attack directions."""
    (drops,) = draw_samples(len(positions_m), samples, 1, rng)
    directions = budget.direction(target.gradient(positions_m[drops], drops)[1])
    return _best_along(_singular_vectors(directions)[:components], target, positions_m, budget)


def _singular_vectors(rows: Array) -> Array:
    """The right singular vectors of `rows` [n, L, K, 2], the first one first."""
    flat = rows.reshape(len(rows), -1).astype(np.float64)
    return np.linalg.eigh(flat.T @ flat).eigenvectors.T[::-1].astype(np.float32)


def _best_along(vectors: Array, target: Target, positions_m: Array, budget: Budget) -> Array:
    """A singular vector has no sign, so both are tried."""
    directions = budget.direction(vectors.reshape(-1, 1, *budget.network.shape))
    shifts = budget.epsilon_m * np.concatenate([directions, -directions])
    return best_of(shifts, target, positions_m, budget)


def uap_optimized(
    target: Target,
    positions_m: Array,
    budget: Budget,
    rng: Generator,
    *,
    steps: Steps = 200,
    restarts: Restarts = 48,
    batch: Samples = 32,
    step_size: StepSize = 0.2,
) -> Array:
    """Projected Adam on a smoothed success rate, from several starts; the best are then refined."""
    pool = _unbroken(target, positions_m)

    def optimise(shifts: Array, steps: int, batch: int, width: float, progress: Progress) -> Array:
        moments = Adam(shifts)
        for step in range(steps):
            progress(step / steps)
            left, drops = width * (1 - step / steps), rng.choice(pool, batch)
            spoofed = budget.apply(shifts[:, :, None], positions_m[drops])
            margin, gradient = target.gradient(spoofed, drops)
            weights = np.ones_like(margin)
            if target.has_threshold:
                # The smoothing follows the margins' size, so it suits any victim and any budget.
                typical = np.median(np.abs(margin), axis=-1, keepdims=True)
                weights -= target.soften(margin, (0.15 + 0.35 * left) * typical + 1e-6) ** 2
            slope = np.einsum("rbn,rbnlkd->rblkd", weights, gradient)
            move = step_size * left * budget.epsilon_m * moments.direction(slope, step)
            shifts = budget.project(shifts + move)
        return shifts

    starts = 0.3 * budget.epsilon_m * budget.random_directions([restarts, 1], rng)
    starts[0] = principal = uap_pca(target, positions_m, budget, rng)
    rough = optimise(starts, steps, batch, 1, stage(target.progress, 0, 2))
    finalists = _ranked(
        np.concatenate([rough, principal[None]]), target, positions_m[:JUDGING_DROPS], budget
    )
    finalists = finalists[: restarts // FINALIST_RATIO + 1]
    flipped = _flip_signs(
        finalists, target, positions_m, budget, rng.choice(pool, min(16 * batch, JUDGING_DROPS))
    )
    fine = optimise(flipped, steps // 2, FINALIST_RATIO * batch, 0.6, stage(target.progress, 1, 2))
    best: Array = _ranked(np.concatenate([finalists[:1], fine]), target, positions_m, budget)[0]
    return best


def _flip_signs(
    shifts: Array, target: Target, positions_m: Array, budget: Budget, drops: Array
) -> Array:
    """Mirror one coordinate at a time, where that helps: a move that no gradient step can make."""
    pool = positions_m[drops]
    margin = target.margin(budget.apply(shifts[:, :, None], pool), drops)
    softness = 0.3 * np.median(np.abs(margin), axis=-1, keepdims=True) + 1e-6
    score = target.soften(margin, softness).mean(axis=-1)
    for done, axis in enumerate(axes := budget.axes()):
        target.progress(done / len(axes))
        trial = shifts * (1 - 2 * axis)
        found = target.soften(
            target.margin(budget.apply(trial[:, :, None], pool), drops), softness
        ).mean(axis=-1)
        shifts, score = np.where(per_row(found > score), trial, shifts), np.maximum(found, score)
    return shifts


def draw_samples(pool: int, samples: int, restarts: int, rng: Generator) -> Array:
    """[restarts, samples]: each Monte-Carlo run's own drops, in its own order."""
    return np.stack([rng.choice(pool, min(samples, pool), replace=False) for _ in range(restarts)])


def best_of(candidates: Array, target: Target, positions_m: Array, budget: Budget) -> Array:
    """For each budget, the candidate [candidates, budgets, L, K, 2] that breaks the most drops.

    It is judged on the attacker's own pool and model, never on test drops.
    """
    best: Array = _ranked(candidates, target, positions_m[:JUDGING_DROPS], budget)[0]
    return best


def _ranked(candidates: Array, target: Target, positions_m: Array, budget: Budget) -> Array:
    """The candidates of each budget, best first. The mean margin breaks ties."""
    drops = _unbroken(target, positions_m)
    pool, ranked = positions_m[drops], []
    for rivals in candidates.swapaxes(0, 1):
        distinct, places = np.unique(rivals, axis=0, return_inverse=True)
        margins = np.stack([target.margin(budget.apply(shift, pool), drops) for shift in distinct])
        keys = np.stack([margins.mean(axis=1), (margins > 0).sum(axis=1)])[:, places.ravel()]
        ranked.append(rivals[np.lexsort(-keys)])
    return np.stack(ranked, axis=1)


def _unbroken(target: Target, positions_m: Array) -> Array:
    """The drops that an attack could gain: all of them, if none is feasible to begin with."""
    drops = np.arange(len(positions_m))
    unbroken: Array = drops[target.margin(positions_m, drops) <= 0]
    return unbroken if unbroken.size else drops
