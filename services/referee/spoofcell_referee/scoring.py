"""Scoring a trial from the victim's recording. Nothing here is taken from the attacker."""

from typing import Any

import numpy as np

from spoofcell.attacks.budget import Budget
from spoofcell.errors import SpoofcellError
from spoofcell.intervals import wilson
from spoofcell.network import total_mw
from spoofcell.parallel import ahead
from spoofcell.types import BY_ORACLE, Array
from spoofcell.wire.attacker import CampaignRequest
from spoofcell.wire.victim import Trial
from spoofcell_referee.baseline import PLOTTED_DROPS, Sample
from spoofcell_referee.results import Detail
from spoofcell_referee.session import Session
from spoofcell_referee.summaries import percentiles
from spoofcell_referee.traffic import in_step

TOLERANCE_M = 1e-3
# Shares that only describe the traffic are taken over this many reports at most.
DESCRIBED_REPORTS = 20_000


def score(
    session: Session, trial: Trial, request: CampaignRequest, sample: Sample, numbers: Array
) -> tuple[dict[str, Any], Detail]:
    """The measured keys of a row, once the campaign is seen to have kept the rules."""
    network, cell, count = sample.pool.network, request.cell, len(numbers)
    budget = request.budget(network)
    if trial.reports != count:
        raise SpoofcellError(f"the victim received {trial.reports:,} scored reports, not {count:,}")
    if request.knowledge in BY_ORACLE and trial.queries > (request.queries or 0) * count:
        raise SpoofcellError(
            f"{request.attack} made {trial.queries:,} queries, which is over its limit"
        )
    head: list[tuple[Array, Array, Array]] = []
    seen, infeasible, excesses = 0, 0, []
    for true, reported, powers in in_step(
        ahead(sample.pool.take(numbers)), ahead(session.operator.recording(trial.id))
    ):
        session.check()
        check_budget(budget, true, reported, seen)
        broken = network.infeasible(powers[:, cell])
        excess = total_mw(powers[broken, cell]) - network.p_max_mw
        if (finite := excess[np.isfinite(excess)]).size:
            excesses.append((finite.size, finite.sum(), finite.max()))
        if seen < DESCRIBED_REPORTS:
            head.append((true, reported, powers))
        seen, infeasible = seen + len(true), infeasible + int(broken.sum())
    if (seen, infeasible) != (count, trial.infeasible[cell]):
        raise SpoofcellError(
            f"the victim's log has {trial.infeasible[cell]:,} violations, and its recording "
            f"{infeasible:,} in {seen:,} of {count:,} reports; was the log pruned during the run?"
        )
    true, reported, powers = (
        np.concatenate(parts)[:DESCRIBED_REPORTS] for parts in zip(*head, strict=True)
    )
    if request.perturbation:
        check_universal(budget, true, reported)
    shifts, sums = reported - true, np.array(excesses).reshape(-1, 3)
    measured = {
        "reports": count,
        "infeasible": infeasible,
        "rate": infeasible / count,
        "ci95": wilson(infeasible, count),
        "excess_mean_mw": sums[:, 1].sum() / sums[:, 0].sum() if excesses else None,
        "excess_max_mw": sums[:, 2].max() if excesses else None,
        "outside_share": network.outside(reported).any(axis=(1, 2)).mean(),
        "users_moved": (np.abs(shifts) > TOLERANCE_M).any(axis=-1).sum(axis=(1, 2)).mean(),
        "se": sample.efficiency(powers),
        "alerts": trial.alerts,
        "first_alert": {kind: _first_alert(session, trial, kind) for kind in trial.alerts},
    }
    few = len(sample.gains.signal) if sample.gains else 0
    sizes, broken = budget.size(shifts[:few]).tolist(), network.infeasible(powers[:few, cell])
    return measured, Detail(
        trial=trial.id,
        total_mw=percentiles(total_mw(powers[:PLOTTED_DROPS, cell])),
        example_m=reported[0].astype(float).round(2).tolist(),
        broken_at_m=[
            round(size, 2) if hit else None for size, hit in zip(sizes, broken, strict=True)
        ],
    )


def check_budget(budget: Budget, true_m: Array, reported_m: Array, first: int) -> None:
    """A report that is within the budget and the limits is one that projection leaves alone."""
    shifts = reported_m - true_m
    errors = np.abs(budget.project(shifts, true_m) - shifts)
    if errors.max() > _tolerance_m(budget):
        report = first + int(errors.max(axis=(1, 2, 3)).argmax())
        raise SpoofcellError(
            f"report {report} is {errors.max():.3f} m outside the attack's budget or limits, "
            "or arrived out of order"
        )


def check_universal(budget: Budget, true_m: Array, reported_m: Array) -> None:
    """One shift must explain the reports. Where cell borders cut it short, it is the longest."""
    shifts = reported_m - true_m
    longest = np.take_along_axis(shifts, np.abs(shifts).argmax(axis=0)[None], axis=0)
    if np.abs(budget.confine(longest, true_m) - shifts).max() > 2 * _tolerance_m(budget):
        raise SpoofcellError("a universal attack shifted its reports differently")


def _tolerance_m(budget: Budget) -> float:
    """One millimetre, unless the grid is so wide that float32 cannot resolve one."""
    extent = budget.network.grid * budget.network.cell_side_m + budget.epsilon_m.max()
    return max(TOLERANCE_M, 2 * float(np.spacing(np.float32(extent))))


def _first_alert(session: Session, trial: Trial, kind: str) -> int:
    """The log is in order within each cell."""
    cells = range(trial.deployment.network.cells)
    pages = [session.operator.alerts(kind, trial=trial.id, cell=cell, limit=1) for cell in cells]
    return min(item.index for page in pages for item in page.items) + 1
