"""Universal perturbations: crafted on the attacker's own drops, and stored."""

import time
from typing import Any

import numpy as np

from spoofcell.attacks.budget import Budget
from spoofcell.attacks.catalogue import find_attack
from spoofcell.storage import derive_seed
from spoofcell.types import BY_ORACLE, Array
from spoofcell.wire.attacker import AttackRequest, Tactic
from spoofcell_attacker.context import Context
from spoofcell_attacker.targets import Knowledge

# Efficiency needs every drop simulated, so its pool is smaller.
POOL_DROPS = {"infeasible": 10_000, "efficiency": 400}


def obtain_perturbation(context: Context, request: AttackRequest) -> dict[str, Any]:
    """One shift per budget, with the deployment that it came from and the queries that it cost."""
    knowledge = Knowledge(context, request)
    keys = {*Tactic.model_fields, "attack", "cell", "seed", "dataset"} - {"queries"}
    recipe = request.model_dump(mode="json", include=keys) | {
        "epsilons_m": request.epsilons_m(context.network),
        "query_limit": request.queries,
        "precoder": context.precoder(request),
        "deployment": knowledge.deployment,
        "models": [record["sha256"] for record in knowledge.surrogates],
    }
    asks = request.knowledge in BY_ORACLE
    record = context.once(
        recipe, lambda: _craft(context, request, knowledge), reuse=request.reuse or not asks
    )
    return record | {"surrogates": knowledge.surrogates}


def _craft(context: Context, request: AttackRequest, knowledge: Knowledge) -> dict[str, Any]:
    attack, network, pool = find_attack(request.attack), context.network, _pool(context, request)
    epsilons = request.epsilons_m(network)
    # A query limit is for one budget. Gradients are free, so there all budgets share one batch.
    groups = [[e] for e in epsilons] if request.knowledge in BY_ORACLE else [epsilons]
    shifts, seconds, queries = [], 0.0, sum(record["queries"] for record in knowledge.surrogates)
    for group in groups:
        target = knowledge.target(pool, request.seed, universal=True)
        target.progress = context.tracker.stage(f"crafting {request.attack}")
        rng, started = (
            np.random.default_rng(derive_seed(request.seed, "craft")),
            time.perf_counter(),
        )
        shifts += attack(
            target, pool, Budget(network, group, request.limits), rng, **request.params
        ).tolist()
        seconds += time.perf_counter() - started
        queries += target.queries
    return {
        "shifts_m": shifts,
        "queries": queries,
        "craft_s": seconds,
        "flat_share": target.flat_share,
    }


def _pool(context: Context, request: AttackRequest) -> Array:
    size = POOL_DROPS[request.goal]
    if request.dataset:
        return context.dataset(request.dataset).positions_m[:size]
    return context.network.draw(size, np.random.default_rng(derive_seed(request.seed, "pool")))
