"""Checks of the evaluation itself: results that look wrong are flagged, never hidden."""

from collections import defaultdict
from collections.abc import Sequence

from spoofcell_referee.results import Row


def cross_check(rows: Sequence[Row]) -> list[Row]:
    """The rows, each with its random baseline and the flags that comparing them raises."""
    by_place = defaultdict(list)
    for row in rows:
        by_place[row.place].append(row)
    return [
        _checked(row, [o for o in by_place[row.place] if o.limits == row.limits]) for row in rows
    ]


def _checked(row: Row, others: Sequence[Row]) -> Row:
    same_budget = [other for other in others if abs(other.epsilon_m - row.epsilon_m) < 1e-3]
    random = next(other for other in same_budget if other.attack == "random")
    flags = list(row.flags)
    if row.goal == "infeasible":
        twins = [
            other
            for other in same_budget
            if (other.attack, other.goal, other.params) == (row.attack, row.goal, row.params)
            and other.knowledge == "white-box" != row.knowledge
            and other.aware
        ]
        flags += [f"beats its white-box twin ({t.rate:.1%})" for t in twins if _above(row, t)][:1]
        smaller = [o for o in others if o.label == row.label and o.epsilon_m < row.epsilon_m]
        if (best := max(smaller, key=lambda other: other.rate, default=None)) and _above(best, row):
            flags.append(
                f"lower than with a smaller budget ({best.rate:.1%} at {best.epsilon_m:.0f} m)"
            )
    return row.model_copy(update={"random_rate": random.rate, "flags": tuple(flags)})


def _above(row: Row, other: Row) -> bool:
    return row.ci95[0] > other.ci95[1]
