"""Query attacks, given half the peers' queries."""

from collections.abc import Iterator

import numpy as np

import spoofcell
from benchmarks.common import EPSILON_M, PAPER, ask_peers, feasible_drops
from spoofcell.attacks.goals import Infeasible
from spoofcell.attacks.oracle import Oracle
from spoofcell.data.dataset import public_dataset
from spoofcell.models.model import Model
from spoofcell.models.runtime import Runner
from spoofcell.training.plan import Plan
from spoofcell.training.train import train
from spoofcell.types import Array
from spoofcell_victim.weights import named_model


def ours(name: str, model: Model, drops: Array, limit: int) -> str:
    attack, run = spoofcell.ATTACKS[name], Runner(model)
    (reveals,) = attack.knowledge
    ask = run if reveals == "scores" else lambda positions: PAPER.infeasible(run(positions))
    oracle = Oracle(ask, reveals, Infeasible(PAPER, 0), limit, len(drops))
    shifts = attack(oracle, drops, spoofcell.Budget(PAPER, EPSILON_M), np.random.default_rng(0))
    rate = spoofcell.evaluate(model, drops, shifts).rate
    return f"`{name}` {rate:.1%}, {oracle.queries / len(drops):,.0f} of {limit:,}"


def rows() -> Iterator[list[str]]:
    yield ["Victim", "spoofcell: success, mean queries of the limit", "Peer: success, mean queries"]
    victims = {name: named_model(name) for name in ("m1-mmmse", "m1-mr")}
    victims["short recipe, seed 7"] = train(public_dataset(), Plan(seed=7))
    for name, model in victims.items():
        drops = feasible_drops(model, 500)
        for limit in (200, 1000):
            peer = ask_peers("square", model, drops, limit=limit)
            theirs = f"torchattacks Square {peer['rate']:.1%}, {peer['queries']:,.0f} of {limit:,}"
            yield [name, ours("square", model, drops, limit // 2), theirs]
        peer = ask_peers("hopskipjump", model, drops, steps=18)
        theirs = f"Foolbox HopSkipJump {peer['rate']:.1%}, {peer['queries']:,.0f}"
        yield [name, ours("hopskipjump", model, drops, int(peer["queries"] / 2)), theirs]
