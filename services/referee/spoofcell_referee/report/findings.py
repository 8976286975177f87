"""The finding of a run, in plain sentences."""

from statistics import fmean

import numpy as np

from spoofcell_referee.report.points import Point, by_budget, most_harmful, strongest
from spoofcell_referee.report.view import View


def findings(view: View) -> list[str]:
    clean = fmean(view.clean[view.defence].infeasible_share)
    sentences = [f"Without any attack, a cell's allocation is infeasible {clean:.1%} of the time."]
    attacks = [p for p in view.main if not p.is_random and p.row.goal == "infeasible"]
    attacks = [point for point in attacks if not point.row.limits] or attacks
    if universal := [point for point in attacks if point.row.universal]:
        sentences += _compare(
            list(by_budget(universal).values())[-1], "one fixed shift for every report"
        )
    if tailored := [point for point in attacks if not point.row.universal]:
        budgets = list(by_budget(tailored).values())
        telling = next((same for same in budgets if max(p.rate for p in same) >= 0.5), budgets[-1])
        sentences += _compare(telling, "a shift fitted to each report")
    return sentences + _harm(view) + _bracket(view) + _defences(view)


def _compare(points: list[Point], what: str) -> list[str]:
    best = strongest(points)
    assert best
    sentences = [
        f"With {best.epsilon_m:.0f} m per coordinate, {what} breaks {best.rate:.1%} of the "
        f"feasible allocations, by “{best.label}”. "
        f"Random signs break {best.mean('random_rate'):.1%}."
    ]
    blind = strongest(point for point in points if point.row.knowledge == "surrogate")
    asking = strongest(p for p in points if p.row.knowledge in ("decisions", "scores", "extracted"))
    if blind and blind != best:
        chance, (low, high) = blind.mean("random_rate"), blind.ci95
        verdict = (
            "more than" if low > chance else "less than" if high < chance else "no different from"
        )
        sentences.append(
            f"Crafted on public data, it breaks {blind.rate:.1%}, {verdict} random signs."
        )
    if asking and asking != best:
        sentences.append(f"Crafted from queries, it breaks {asking.rate:.1%}, by “{asking.label}”.")
    return sentences


def _harm(view: View) -> list[str]:
    if not (worst := most_harmful(view.main)):
        return []
    return [
        f"The most harmful attack, “{worst.label}” at {worst.epsilon_m:.0f} m, changes mean "
        f"spectral efficiency by {worst.se_change('se_clean') or 0:+.1%}, which is "
        f"{worst.se_change('se_equal_power') or 0:+.1%} against equal power. It puts a user "
        f"outside their cell in {worst.mean('outside_share'):.0%} of reports."
    ]


def _bracket(view: View) -> list[str]:
    if not view.certified_m.size:
        return []
    proven, found = np.median(view.certified_m), np.median(view.broken_at_m)
    attack = f"was broken with {found:.0f} m" if np.isfinite(found) else "was not broken"
    return [f"The median drop is proven safe up to {proven:.1f} m, and {attack}."]


def _defences(view: View) -> list[str]:
    if len(view.clean) < 2:
        return []
    broken = {point.defence for point in view.points if point.infeasible}
    holding = [defence for defence in view.clean if defence not in broken]
    if not holding:
        return ["Every defence was broken by some attack."]
    return [f"No attack made an allocation infeasible under {', '.join(holding)}."]
