"""From an attack's knowledge to the target that it works against."""

from typing import Any

from spoofcell.attacks.differentiable import Differentiable
from spoofcell.attacks.goals import Efficiency, Goal, Infeasible
from spoofcell.attacks.oracle import Oracle
from spoofcell.attacks.target import Blind, Target
from spoofcell.models.model import OUTPUT, Model
from spoofcell.radio.simulation import Simulation
from spoofcell.types import BY_SURROGATE, Array
from spoofcell.wire.attacker import QUERIES_IN_ALL, AttackRequest, JobRequest, SurrogateRequest
from spoofcell_attacker.context import Context
from spoofcell_attacker.surrogates import obtain_surrogate


class Knowledge:
    """The models behind an attack, if any, and where they came from."""

    def __init__(self, context: Context, request: AttackRequest) -> None:
        self._context, self._request = context, request
        self._models: list[Model] = []
        self.surrogates: list[dict[str, Any]] = []
        if request.knowledge == "white-box":
            self._models = [context.victim.model()]
        elif request.knowledge in BY_SURROGATE:
            named = [context.store.result("surrogates", name) for name in request.surrogates]
            self.surrogates = named or [
                obtain_surrogate(context, self._surrogate(member))
                for member in range(request.ensemble)
            ]
            self._models = [context.store.model(record["sha256"]) for record in self.surrogates]

    @property
    def deployment(self) -> str | None:
        """The deployment that this knowledge was taken from. Public knowledge has none."""
        if self.surrogates:
            source: str | None = self.surrogates[0]["deployment"]
            return source
        return None if self._request.knowledge == "none" else self._context.victim.status.deployment

    def target(self, positions_m: Array, seed: int, *, universal: bool) -> Target:
        """The target for attacking these drops."""
        context, request = self._context, self._request
        if request.knowledge == "none":
            return Blind()
        goal = self._goal(positions_m)
        if self._models:
            return Differentiable.of(
                self._models,
                goal,
                white_box=request.knowledge == "white-box",
                aware=request.aware,
                seed=seed,
                device=context.settings.device,
            )
        limit, reports = request.queries or 0, None if universal else len(positions_m)
        if request.knowledge == "scores":
            return Oracle(context.ask(OUTPUT), "scores", goal, limit, reports)
        return Oracle(context.ask("infeasible"), "decisions", goal, limit, reports)

    def _surrogate(self, member: int) -> SurrogateRequest:
        request = self._request
        shared = {key: getattr(request, key) for key in JobRequest.model_fields}
        own = {"knowledge": request.knowledge, "queries": request.queries or QUERIES_IN_ALL}
        return SurrogateRequest.parse(shared | own | {"seed": request.seed + member})

    def _goal(self, positions_m: Array) -> Goal:
        context, network = self._context, self._context.network
        if self._request.goal == "infeasible":
            return Infeasible(network, self._request.cell)
        precoder = context.precoder(self._request)
        # The same drops come back for every budget, so the simulator's checkpoints serve as a
        # cache.
        gains = Simulation(network, [precoder]).gains(
            positions_m,
            checkpoints=context.store.scratch,
            progress=context.tracker.stage("simulating gains"),
        )
        return Efficiency(network, gains)
