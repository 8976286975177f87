"""The attacker's messages."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from spoofcell.attacks.budget import Budget, Limits
from spoofcell.attacks.catalogue import find_attack
from spoofcell.errors import SpoofcellError
from spoofcell.network import Network
from spoofcell.schema import Record, Seed
from spoofcell.types import QUERYING, GoalName, Knowledge, Precoder
from spoofcell.wire.victim import Name

MAX_REPORTS = 10_000_000
MAX_EFFICIENCY_REPORTS = 20_000
MAX_UPLOAD_BYTES = 2 * 2**30
MIN_EXTRACTION_QUERIES = 100
QUERIES_PER_REPORT: dict[Knowledge, int] = {"scores": 200, "decisions": 1000}
QUERIES_IN_ALL = 20_000

JobKind = Literal["surrogates", "perturbations", "campaigns"]
Epsilon = Annotated[float, Field(ge=0, le=1e5)]
Epsilons = Annotated[tuple[Epsilon, ...], Field(min_length=1, max_length=32)]
Queries = Annotated[int, Field(ge=1, le=1_000_000)]
Reports = Annotated[int, Field(ge=1, le=MAX_REPORTS)]
TrainingSteps = Annotated[int, Field(ge=1, le=100_000)]


class Tactic(Record):
    """How an attack is mounted. A scenario's `[[attacks]]` entry has the same keys."""

    knowledge: Knowledge | None = None
    """By default, the least that the attack can work with."""
    goal: GoalName = "infeasible"
    params: dict[str, Any] = Field(default_factory=dict)
    limits: Limits = Field(default_factory=Limits)
    queries: Queries | None = None
    """For each report in a per-report query attack, and otherwise in all."""
    ensemble: int = Field(1, ge=1, le=8)
    aware: bool = True
    """Whether a white-box attacker differentiates through the defences."""

    def settled(self, name: str) -> dict[str, Any]:
        """This tactic's keys for the attack `name`, checked and with every default filled in."""
        attack = find_attack(name)
        knowledge = self.knowledge or attack.knowledge[0]
        if knowledge not in attack.knowledge:
            known = " or ".join(attack.knowledge)
            raise SpoofcellError(f"{name} works with knowledge {known}, not {knowledge}")
        if knowledge == "decisions" and self.goal == "efficiency":
            raise SpoofcellError("decisions say nothing about efficiency; use knowledge scores")
        if self.ensemble > 1 and knowledge != "surrogate":
            raise SpoofcellError("an ensemble needs knowledge surrogate")
        if not self.aware and knowledge != "white-box":
            raise SpoofcellError("aware = false needs knowledge white-box")
        queries = None
        if knowledge in QUERYING:
            in_all = attack.universal or knowledge == "extracted"
            queries = self.queries or (QUERIES_IN_ALL if in_all else QUERIES_PER_REPORT[knowledge])
        elif self.queries:
            raise SpoofcellError(
                f"knowledge {knowledge} makes no queries, so takes no limit on them"
            )
        if knowledge == "extracted" and (queries or 0) < MIN_EXTRACTION_QUERIES:
            raise SpoofcellError(f"extraction needs at least {MIN_EXTRACTION_QUERIES} queries")
        try:
            params = attack.resolve(self.params)
        except SpoofcellError as error:
            raise SpoofcellError(f"params of {name}: {error}") from error
        given = {key: getattr(self, key) for key in Tactic.model_fields}
        return given | {"knowledge": knowledge, "queries": queries, "params": params}


class JobRequest(Record):
    seed: Seed = 0
    precoder: Precoder | None = None
    """By default, the one that the victim announces."""
    dataset: Name | None = None
    """Uploaded public data, instead of the shipped set."""
    training_steps: TrainingSteps | None = None
    """For a surrogate that has to be trained, instead of the recipe's number."""
    probe_ticket: Name | None = Field(None, exclude=True)
    reuse: bool = True
    """Whether stored work that cost queries may stand in for new queries."""


class SurrogateRequest(JobRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{}, {"knowledge": "extracted", "queries": 5000}]}
    )

    knowledge: Literal["surrogate", "extracted"] = "surrogate"
    queries: Queries = Field(QUERIES_IN_ALL, ge=MIN_EXTRACTION_QUERIES)


class AttackRequest(JobRequest, Tactic):
    attack: str
    epsilon_m: Epsilon | Epsilons | None = None
    epsilon_std: Epsilon | Epsilons | None = None
    cell: int = Field(0, ge=0)
    surrogates: tuple[Name, ...] = Field((), max_length=8)
    """Finished surrogate jobs to use, instead of training what is missing."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.epsilon_m is None) == (self.epsilon_std is None):
            raise ValueError("give the budget as either epsilon_m or epsilon_std")
        return self

    def settle(self) -> Self:
        return self.model_copy(update=self.settled(self.attack))

    def epsilons_m(self, network: Network) -> list[float]:
        given, unit = (
            (self.epsilon_m, 1) if self.epsilon_std is None else (self.epsilon_std, network.std_m)
        )
        return [value * unit for value in (given if isinstance(given, tuple) else [given or 0.0])]

    def budget(self, network: Network) -> Budget:
        return Budget(network, self.epsilons_m(network), self.limits)


class PerturbationRequest(AttackRequest):
    """A universal perturbation, for one budget or for a list of them."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"attack": "uap-pca", "epsilon_std": [0.3, 1.0]}]}
    )


class CampaignRequest(AttackRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"attack": "uap-optimized", "epsilon_m": 145}]}
    )

    epsilon_m: Epsilon | None = None
    epsilon_std: Epsilon | None = None
    reports: Reports | None = None
    """By default, all of `traffic`, or else 2,000 generated drops."""
    traffic: Name | None = None
    perturbation: Name | None = None
    """A finished perturbation job to use, instead of crafting one."""
    scored_ticket: Name | None = Field(None, exclude=True)


JOB_KINDS: dict[type[JobRequest], JobKind] = {
    SurrogateRequest: "surrogates",
    PerturbationRequest: "perturbations",
    CampaignRequest: "campaigns",
}


def find_budget(perturbation: dict[str, Any], epsilon_m: float) -> int:
    """Which of a perturbation's shifts is for this budget, to the millimetre."""
    for index, crafted in enumerate(perturbation["epsilons_m"]):
        if abs(crafted - epsilon_m) < 5e-4:
            return index
    raise SpoofcellError(
        f"the perturbation is for epsilon_m {perturbation['epsilons_m']}, not {epsilon_m}"
    )


class Upload(Record):
    id: str
    drops: int
    cells: int
    users: int


class Job(Record):
    format: int = 1
    id: str
    kind: JobKind
    created: str
    status: Literal["queued", "running", "done", "failed", "cancelled", "interrupted"] = "queued"
    stage: str = ""
    progress: float = 0
    """The finished share of the current stage."""
    request: dict[str, Any]
    result: dict[str, Any] | None = None
    error: str | None = None

    @property
    def active(self) -> bool:
        return self.status in ("queued", "running")
