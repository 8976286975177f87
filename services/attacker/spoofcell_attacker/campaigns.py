"""A campaign: spoof true positions, and send them to the victim."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from spoofcell.attacks.catalogue import find_attack
from spoofcell.errors import Conflict
from spoofcell.parallel import ahead
from spoofcell.storage import derive_seed
from spoofcell.types import Array, Progress, stage
from spoofcell.wire import attacker as wire
from spoofcell.wire.air_client import batch_size
from spoofcell_attacker.context import Context
from spoofcell_attacker.perturbations import obtain_perturbation
from spoofcell_attacker.surrogates import obtain_surrogate
from spoofcell_attacker.targets import Knowledge
from spoofcell_attacker.uploads import traffic_chunks


def perform(context: Context, request: wire.JobRequest) -> dict[str, Any]:
    """Do a job of any kind, and return its result."""
    if isinstance(request, wire.CampaignRequest):
        return _campaign(context, request)
    if isinstance(request, wire.AttackRequest):
        return obtain_perturbation(context, request)
    assert isinstance(request, wire.SurrogateRequest)
    return obtain_surrogate(context, request)


class _Universal:
    """Adds a stored shift, which exists before any traffic is read."""

    def __init__(self, context: Context, request: wire.CampaignRequest) -> None:
        if request.perturbation:
            record = context.store.result("perturbations", request.perturbation)
        else:
            record = obtain_perturbation(context, request)
        index = wire.find_budget(record, request.epsilons_m(context.network)[0])
        self._budget = request.budget(context.network)
        self._shift = np.array(record["shifts_m"][index], np.float32)
        self.details = {
            key: record[key] for key in ("queries", "craft_s", "flat_share", "surrogates")
        }
        self.details |= {"crafted_on": record["deployment"], "shift_m": record["shifts_m"][index]}

    def spoof(self, positions_m: Array, _progress: Progress) -> Array:
        return self._budget.apply(self._shift, positions_m)


class _PerReport:
    """Attacks each chunk of traffic as it comes."""

    def __init__(self, context: Context, request: wire.CampaignRequest) -> None:
        self._request, self._knowledge = request, Knowledge(context, request)
        self._budget = request.budget(context.network)
        self._rng = np.random.default_rng(derive_seed(request.seed, "craft", request.cell))
        self.details: dict[str, Any] = {
            "queries": sum(record["queries"] for record in self._knowledge.surrogates),
            "craft_s": 0.0,
            "surrogates": self._knowledge.surrogates,
            "crafted_on": self._knowledge.deployment,
        }

    def spoof(self, positions_m: Array, progress: Progress) -> Array:
        attack, rng = find_attack(self._request.attack), self._rng
        target = self._knowledge.target(positions_m, int(rng.integers(2**32)), universal=False)
        target.progress, started = progress, time.perf_counter()
        shifts = attack(target, positions_m, self._budget, rng, **self._request.params)
        self.details["craft_s"] += time.perf_counter() - started
        self.details["queries"] += target.queries
        self.details.setdefault("flat_share", target.flat_share)
        spoofed: Array = positions_m + shifts
        return spoofed


def _campaign(context: Context, request: wire.CampaignRequest) -> dict[str, Any]:
    network, count, infeasible = context.network, request.reports or 0, None
    spoofer = (_Universal if find_attack(request.attack).universal else _PerReport)(
        context, request
    )
    size, progress = batch_size(network), context.tracker.stage("injecting")

    def spoofed() -> Iterator[Array]:
        for index, positions in enumerate(_traffic(context, request, count, size)):
            progress(index * size / count)
            yield spoofer.spoof(positions, stage(progress, index, -(-count // size)))

    with context.settings.victim(request.scored_ticket) as victim:
        deployment = victim.status.deployment
        if deployment != context.victim.status.deployment and not context.settings.victim_model:
            raise Conflict("the deployment has changed, or the two tickets are for different ones")
        for batch in ahead(spoofed()):
            answer = victim.report(batch)
            if "infeasible" in answer:
                infeasible = (infeasible or 0) + int(answer["infeasible"][:, request.cell].sum())
    (epsilon_m,) = request.epsilons_m(network)
    return {
        "reports": count,
        "infeasible": infeasible,
        "rate": None if infeasible is None else infeasible / count,
        "counted_from": "responses",
        "cell": request.cell,
        "epsilon_m": epsilon_m,
        "epsilon_std": epsilon_m / network.std_m,
        "knowledge": request.knowledge,
        "deployment": deployment,
        **spoofer.details,
    }


def _traffic(
    context: Context, request: wire.CampaignRequest, count: int, size: int
) -> Iterator[Array]:
    if request.traffic:
        path = context.store.existing("traffic", request.traffic, "npy")
        return (
            np.array(chunk, np.float32, order="C") for chunk in traffic_chunks(path, count, size)
        )
    rng = np.random.default_rng(derive_seed(request.seed, "traffic"))
    return (context.network.draw(min(size, count - done), rng) for done in range(0, count, size))
