"""One precoder's part of a run, arranged for reporting."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spoofcell.types import Array
from spoofcell_referee.report.points import PRECODER_NAMES, Point, by_budget, group, pool
from spoofcell_referee.results import Clean, Detail, Results, Row


@dataclass(frozen=True)
class View:
    results: Results
    precoder: str

    @cached_property
    def points(self) -> list[Point]:
        return pool(row for row in self.results.rows if row.precoder == self.precoder)

    @cached_property
    def clean(self) -> dict[str, Clean]:
        return {
            entry.defence: entry for entry in self.results.clean if entry.precoder == self.precoder
        }

    @property
    def defence(self) -> str:
        """The deployment that is described in full: the undefended one, if there is one."""
        return "none" if "none" in self.clean else next(iter(self.clean))

    @property
    def name(self) -> str:
        return PRECODER_NAMES[self.precoder] + (
            "" if self.defence == "none" else f" with {self.defence}"
        )

    @cached_property
    def main(self) -> list[Point]:
        return [point for point in self.points if point.defence == self.defence]

    @cached_property
    def shared_budgets(self) -> list[float]:
        """The budgets at which every defence met every kind of goal that the run has."""
        attacks = [point for point in self.points if not point.is_random] or self.points
        pairs = {
            b: {(p.defence, p.row.goal) for p in found} for b, found in by_budget(attacks).items()
        }
        return [
            budget for budget, found in pairs.items() if len(found) == max(map(len, pairs.values()))
        ]

    def detail(self, row: Row) -> Detail:
        return self._details[id(row)]

    @cached_property
    def _details(self) -> dict[int, Detail]:
        return dict(zip(map(id, self.results.rows), self.results.details, strict=True))

    @cached_property
    def broken_at_m(self) -> Array:
        """Per drop and cell, the smallest shift with which any attack succeeded; else infinity."""
        smallest = []
        for rows in group(
            (row for point in self.main for row in point.rows), lambda row: row.cell
        ).values():
            found = [np.array(self.detail(row).broken_at_m, float) for row in rows]
            best = np.full(max(map(len, found)), np.inf)
            for sizes in found:
                best[: len(sizes)] = np.fmin(best[: len(sizes)], sizes)
            smallest.append(best)
        return np.concatenate(smallest)

    @property
    def certified_m(self) -> Array:
        return np.array([r for cell in self.clean[self.defence].certified_m.values() for r in cell])


def views(results: Results) -> list[View]:
    return [View(results, precoder) for precoder in results.scenario["precoders"]]
