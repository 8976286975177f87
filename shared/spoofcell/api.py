"""The notebook's view of the library: load a model, craft shifts, and evaluate them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spoofcell.attacks.budget import Budget, Limits
from spoofcell.attacks.catalogue import ATTACKS, Attack, find_attack
from spoofcell.attacks.target import Blind, Target
from spoofcell.errors import SpoofcellError
from spoofcell.intervals import wilson
from spoofcell.models.model import Model
from spoofcell.models.runtime import Runner
from spoofcell.network import Network
from spoofcell.types import Array
from spoofcell.wire.attacker import (
    QUERIES_IN_ALL,
    QUERIES_PER_REPORT,
    CampaignRequest,
    PerturbationRequest,
    SurrogateRequest,
)
from spoofcell.wire.attacker_client import AttackerClient
from spoofcell.wire.operator_client import OperatorClient
from spoofcell.wire.victim import DeploymentSpec

__all__ = [
    "ATTACKS",
    "Attack",
    "AttackerClient",
    "Budget",
    "CampaignRequest",
    "DeploymentSpec",
    "Evaluation",
    "Limits",
    "Model",
    "Network",
    "OperatorClient",
    "PerturbationRequest",
    "SpoofcellError",
    "SurrogateRequest",
    "Target",
    "allocate",
    "certified_radii",
    "craft",
    "evaluate",
    "load_model",
]


@dataclass(frozen=True)
class Evaluation:
    """Success among the `reports` whose clean allocation is feasible in the target cell."""

    reports: int
    infeasible: int
    rate: float
    ci95: tuple[float, float]


def load_model(path: Path | str, network: Network | None = None) -> Model:
    """A model file. `spoofcell export` writes the built-in ones."""
    return Model.load(path, network)


def allocate(model: Model, positions_m: Array) -> Array:
    """[n, L, K, 2] positions → [n, L, K] powers in mW."""
    return Runner(model)(model.network.check_positions(np.asarray(positions_m)))


def craft(
    attack: str | Attack,
    model: Model,
    positions_m: Array,
    epsilon_m: float,
    *,
    cell: int = 0,
    limits: Limits | None = None,
    queries: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    **params: Any,
) -> Array:
    """Shifts in metres that make `cell` infeasible: one per drop, or [1, L, K, 2] if universal.

    A query attack sees `model` only through its answers. Judge a universal shift on other drops
    than it was crafted from.
    """
    from spoofcell.attacks.differentiable import Differentiable
    from spoofcell.attacks.goals import Infeasible
    from spoofcell.attacks.oracle import Oracle

    chosen, network = find_attack(attack) if isinstance(attack, str) else attack, model.network
    network.check_cell(cell)
    positions, goal = network.check_positions(np.asarray(positions_m)), Infeasible(network, cell)
    target: Target
    if (knowledge := chosen.knowledge[0]) == "scores" or knowledge == "decisions":
        run, rng = Runner(model), np.random.default_rng([seed, 1])
        limit = queries or (QUERIES_IN_ALL if chosen.universal else QUERIES_PER_REPORT[knowledge])
        shown = network.infeasible if knowledge == "decisions" else np.asarray
        reports = None if chosen.universal else len(positions)
        target = Oracle(lambda asked: shown(run(asked, rng)), knowledge, goal, limit, reports)
    elif knowledge == "none":
        target = Blind()
    else:
        target = Differentiable.of([model], goal, seed=seed, device=device)
    return chosen(
        target, positions, Budget(network, epsilon_m, limits), np.random.default_rng(seed), **params
    )


def evaluate(
    model: Model,
    positions_m: Array,
    shifts_m: Array,
    *,
    cell: int = 0,
    limits: Limits | None = None,
) -> Evaluation:
    """A quick look, in this process.

    `spoofcell run` measures over the wire, defences' state included.
    """
    network, run = model.network, Runner(model)
    network.check_cell(cell)
    positions = network.check_positions(np.asarray(positions_m))
    spoofed = network.check_positions(Budget(network, 0, limits).apply(shifts_m, positions))
    counted = ~network.infeasible(run(positions))[:, cell]
    if not (reports := int(counted.sum())):
        raise SpoofcellError(
            f"cell {cell} is infeasible on every one of these drops before any attack"
        )
    infeasible = int(network.infeasible(run(spoofed))[counted, cell].sum())
    return Evaluation(reports, infeasible, infeasible / reports, wilson(infeasible, reports))


def certified_radii(model: Model, positions_m: Array, cells: Sequence[int] | None = None) -> Array:
    """[n, cells]: metres per coordinate within which no spoofing makes a cell infeasible."""
    from spoofcell.certificates import radius

    return radius.certified_radii(model, np.asarray(positions_m), cells)
