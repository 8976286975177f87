"""A fixed set of attacks for each kind of knowledge, and the worst case over it."""

from functools import partial

from numpy.random import Generator

from spoofcell.attacks import decisions, gradient, minimal, scores
from spoofcell.attacks.budget import Budget
from spoofcell.attacks.portfolio import AttackFunction, worst_case
from spoofcell.attacks.target import Target
from spoofcell.types import Array

SETS: dict[str, tuple[AttackFunction, ...]] = {
    "gradients": (
        partial(gradient.pgd, steps=30, restarts=3),
        gradient.mi_fgsm,
        gradient.adam,
        minimal.deepfool,
    ),
    "scores": (scores.simba, scores.square),
    "decisions": (decisions.hopskipjump,),
}


def auto(target: Target, positions_m: Array, budget: Budget, rng: Generator) -> Array:
    """The worst case per report over the fixed set that fits the knowledge."""
    return worst_case(SETS[target.reveals], target, positions_m, budget, rng)
