"""One task: one attack on one deployment, over all its budgets and cells.

A task has two halves. `prepare` trains and crafts, and is never shown a test drop. `measure` hands
over the traffic and scores what the victim recorded.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from spoofcell.parallel import ahead
from spoofcell.radio.efficiency import equal_power
from spoofcell.schema import Record
from spoofcell.storage import derive_seed, digest
from spoofcell.types import BY_ORACLE, BY_SURROGATE
from spoofcell.wire.attacker import CampaignRequest, PerturbationRequest, SurrogateRequest, Tactic
from spoofcell.wire.victim import LOWEST_EXPOSURE, DeploymentSpec, Trial
from spoofcell_referee.baseline import Baseline
from spoofcell_referee.results import Detail, Row
from spoofcell_referee.scenario import Entry, Scenario
from spoofcell_referee.scoring import score
from spoofcell_referee.session import Session
from spoofcell_referee.subjects import Subject

FLAT_GRADIENTS = 0.5


class Outcome(Record):
    """A finished task, as it is kept for resuming."""

    rows: list[Row]
    details: list[Detail]
    perturbations: list[dict[str, Any]] = Field(default_factory=list)
    surrogates: list[dict[str, Any]] = Field(default_factory=list)


@dataclass(frozen=True)
class Crafted:
    """A finished job of the attacker's, and the queries that the victim counted for it."""

    job: str
    result: dict[str, Any]
    queries: int


@dataclass(frozen=True)
class Prepared:
    surrogates: list[Crafted]
    perturbations: dict[tuple[int, float], Crafted]


@dataclass(frozen=True)
class Task:
    scenario: Scenario
    subject: Subject
    defence: str
    entry: Entry

    @property
    def key(self) -> str:
        return digest(self.subject.precoder, self.defence, self.entry.label)

    @property
    def budgets(self) -> list[tuple[float, float]]:
        return self.scenario.budgets_for(self.entry, self.subject.network, self.defence)

    @property
    def size(self) -> int:
        """Its number of rows."""
        return len(self.budgets) * len(self.scenario.cells or ())

    @property
    def surrogate_key(self) -> tuple[object, ...]:
        """Equal for tasks that use the same surrogates."""
        source = self.defence if self.entry.knowledge == "extracted" else None
        return self.subject.precoder, self.entry.knowledge, source, self.entry.queries

    def prepare_surrogates(self, session: Session) -> list[Crafted]:
        wanted = self.entry.knowledge in BY_SURROGATE
        return [self._surrogate(session, member) for member in range(self.entry.ensemble * wanted)]

    def prepare(self, session: Session) -> Prepared:
        surrogates = self.prepare_surrogates(session)
        perturbations: dict[tuple[int, float], Crafted] = {}
        metres = [epsilon_m for epsilon_m, _ in self.budgets]
        # The victim counts queries by trial, so each budget that makes any gets its own.
        groups = [[e] for e in metres] if self.entry.knowledge in BY_ORACLE else [metres]
        for cell in (self.scenario.cells or ()) if self.entry.universal else ():
            for group in groups:
                with self._trial(session, "craft", cell, group) as trial:
                    shared = self._request(session, trial, surrogates, cell)
                    job = session.run(PerturbationRequest(**shared, epsilon_m=tuple(group)))
                    crafted = Crafted(*job, session.operator.trial(trial.id).queries)
                perturbations |= {(cell, epsilon_m): crafted for epsilon_m in group}
        return Prepared(surrogates, perturbations)

    def measure(self, session: Session, prepared: Prepared, baseline: Baseline) -> Outcome:
        scored = [
            self._measure_row(session, prepared, baseline, cell, budget)
            for budget in self.budgets
            for cell in self.scenario.cells or ()
        ]
        origin = {"precoder": self.subject.precoder, "defence": self.defence}
        distinct = {crafted.job: crafted.result for crafted in prepared.perturbations.values()}
        shown = {
            "knowledge",
            "queries",
            "sha256",
            "median_error",
            "sum_correlation",
            "agreement",
            "train_s",
        }
        return Outcome(
            rows=[row for row, _ in scored],
            details=[detail for _, detail in scored],
            perturbations=[
                {**record, **origin, "label": self.entry.label} for record in distinct.values()
            ],
            surrogates=[
                origin | {key: value for key, value in crafted.result.items() if key in shown}
                for crafted in prepared.surrogates
            ],
        )

    def _measure_row(
        self,
        session: Session,
        prepared: Prepared,
        baseline: Baseline,
        cell: int,
        budget: tuple[float, float],
    ) -> tuple[Row, Detail]:
        entry, sample, (epsilon_m, epsilon_std) = self.entry, baseline.samples[cell], budget
        numbers = sample.numbers[: entry.reports or self.scenario.reports]
        traffic = session.lend_traffic(
            ("traffic", self.subject.precoder, cell, len(numbers)),
            lambda: session.attacker.upload_traffic(ahead(sample.pool.take(numbers)), len(numbers)),
        )
        crafted = prepared.perturbations.get((cell, epsilon_m))
        with self._trial(session, "campaign", cell, epsilon_m) as trial:
            request = CampaignRequest(
                **self._request(session, trial, prepared.surrogates, cell),
                epsilon_m=epsilon_m,
                traffic=traffic.id,
                perturbation=crafted.job if crafted else None,
                scored_ticket=trial.scored_ticket,
            )
            _, claimed = session.run(request)
            counted = session.operator.trial(trial.id)
            measured, detail = score(session, counted, request, sample, numbers)
        earlier = sum(made.queries for made in [*prepared.surrogates, *filter(None, [crafted])])
        clean_powers = baseline.powers_mw[self.defence, cell][: len(numbers)]
        flat = claimed["flat_share"] > FLAT_GRADIENTS
        return Row(
            precoder=self.subject.precoder,
            defence=self.defence,
            attack=entry.name,
            universal=entry.universal,
            **entry.model_dump(include={"label", "knowledge", "goal", "params", "aware"}),
            limits=entry.limits.model_dump(mode="json", exclude_defaults=True),
            cell=cell,
            epsilon_m=epsilon_m,
            epsilon_std=epsilon_std,
            queries=earlier + counted.queries,
            query_limit=entry.queries,
            craft_s=claimed["craft_s"] / (len(crafted.result["epsilons_m"]) if crafted else 1),
            clean_infeasible_share=baseline.clean[self.defence].infeasible_share[cell],
            se_clean=sample.efficiency(clean_powers),
            se_equal_power=sample.efficiency(equal_power(len(clean_powers), self.subject.network)),
            flags=["zero gradients: the attack had nothing to follow"] * flat,
            **measured,
        ), detail

    def _surrogate(self, session: Session, member: int) -> Crafted:
        """Every task that can use the same surrogate does, and each reports its cost in full."""
        knowledge, queries = self.entry.knowledge, self.entry.queries

        def obtain() -> Crafted:
            with self._trial(session, "surrogate", queries) as trial:
                own = {"knowledge": knowledge} | ({"queries": queries} if queries else {})
                shared = self._job_request(session, trial)
                job = session.run(
                    SurrogateRequest.parse(shared | own | {"seed": shared["seed"] + member})
                )
                return Crafted(*job, session.operator.trial(trial.id).queries)

        return session.once((self.surrogate_key, member), obtain)

    def _trial(self, session: Session, *purpose: object) -> AbstractContextManager[Trial]:
        """A trial at the lowest exposure that the attack's knowledge needs."""
        exposure = LOWEST_EXPOSURE[self.entry.knowledge or "none"]
        spec = DeploymentSpec(model=self.subject.name, defences=(self.defence,), exposure=exposure)
        return session.trial(spec, derive_seed(self.scenario.seed, "trial", *purpose))

    def _job_request(self, session: Session, trial: Trial) -> dict[str, Any]:
        data = self.subject.public_data
        return {
            "seed": derive_seed(self.scenario.seed, "attacker"),
            "precoder": self.subject.precoder,
            "dataset": data
            and session.once(data, lambda: session.attacker.upload_dataset(data)).id,
            "training_steps": self.scenario.training_steps,
            "probe_ticket": trial.probe_ticket,
            # Work that costs queries is done afresh, so that the victim can count them.
            "reuse": False,
        }

    def _request(
        self, session: Session, trial: Trial, surrogates: list[Crafted], cell: int
    ) -> dict[str, Any]:
        tactic = {key: getattr(self.entry, key) for key in Tactic.model_fields}
        own = {
            "attack": self.entry.name,
            "cell": cell,
            "surrogates": [made.job for made in surrogates],
        }
        return self._job_request(session, trial) | tactic | own
