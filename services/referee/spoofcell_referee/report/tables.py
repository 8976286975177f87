"""Tables as plain text cells, for the terminal and the page alike."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, get_args

from spoofcell.types import Knowledge
from spoofcell_referee.report.points import Point, by_budget, change, group, most_harmful, strongest
from spoofcell_referee.report.view import View

SIDES = {"surrogate": "black-box", "white-box": "white-box"}


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def number(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def budget(point: Point) -> str:
    return f"{point.epsilon_m:.2g} m" if point.epsilon_m < 10 else f"{point.epsilon_m:.0f} m"


def success(view: View) -> Table:
    """A small run sets black box and white box side by side.

    A larger one has a column per budget.
    """
    attacks = [point for point in view.main if not point.is_random]
    levels = [k for k in get_args(Knowledge) if any(p.row.knowledge == k for p in attacks)]
    budgets = by_budget(view.main)
    clean = f"{fmean(point.mean('clean_infeasible_share') for point in view.main):.1%}"
    rows = []
    if levels and set(levels) <= set(SIDES) and len(budgets) <= 3:
        columns = ["attack", "budget (ε)", "clean", "random", *(SIDES[level] for level in levels)]
        for name, points in _families(attacks).items():
            for index, same in enumerate(by_budget(points).values()):
                rates = {point.row.knowledge: point.rate for point in same}
                rows.append(
                    [
                        "" if index else name,
                        _both_units(same[0]),
                        clean,
                        f"{same[0].mean('random_rate'):.1%}",
                    ]
                    + [number(rates.get(level), ".1%") for level in levels]
                )
    else:
        columns = ["attack, by budget (ε)", *(_both_units(same[0]) for same in budgets.values())]
        rows.append(["clean", *[clean] * len(budgets)])
        for label, points in group(view.main, lambda point: point.label).items():
            found = {point.epsilon_m: point.rate for point in points}
            rows.append([label, *(number(found.get(size), ".1%") for size in budgets)])
    note = (
        "Attacks are scored on drops that were feasible before; “clean” is the share that was not."
    )
    return Table(f"Infeasible allocations, {view.name}", columns, rows, note)


def _both_units(point: Point) -> str:
    return f"{budget(point)} ({point.row.epsilon_std:.2g})"


def _families(points: Sequence[Point]) -> dict[str, list[Point]]:
    """Entries that differ only in their knowledge share a line."""

    families: dict[str, list[Point]] = {}
    for same in group(points, lambda point: point.settings()).values():
        entries, name = group(same, lambda point: point.label), same[0].row.attack
        if (
            len({point.row.knowledge for point in same}) == len(entries) > 1
            and name not in families
        ):
            entries = {name: same}
        for label, found in entries.items():
            families[label + " " * (label in families)] = found
    return families


def harm(view: View) -> Table:
    rows = [
        [
            point.label,
            budget(point),
            f"{point.rate:.1%} ({point.ci95[0]:.1%}–{point.ci95[1]:.1%})",
            number(point.excess_mw, ".1f"),
            *(
                number(point.se_change(against, part), "+.1%")
                for against in ("se_clean", "se_equal_power")
                for part in ("mean", "p5")
            ),
            f"{point.mean('outside_share'):.0%}",
            f"{point.mean('users_moved'):.1f}",
            f"{point.mean('queries'):,.0f}",
        ]
        for point in view.main
    ]
    columns = [
        *("attack", "budget", "rate (95% interval)", "mean excess, mW"),
        *(
            "mean SE vs clean",
            "5th pct SE vs clean",
            "mean SE vs equal power",
            "5th pct SE vs equal power",
        ),
        *("a user outside their cell", "users moved", "queries per cell"),
    ]
    note = (
        f"SE is per user over the whole network, at the true positions of the first "
        f"{view.results.scenario['harm_drops']} drops of each row. "
        "An over-budget cell is scaled down "
        "to its limit, as its amplifier would."
    )
    return Table(f"Rates and harm, {view.name}", columns, rows, note)


def defences(view: View) -> Table | None:
    if len(view.clean) < 2:
        return None
    plain, rows = view.clean[view.defence], []
    for defence, clean in view.clean.items():
        attacked = by_budget(point for point in view.points if point.defence == defence)
        worst = [
            (strongest(attacked.get(b, [])), most_harmful(attacked.get(b, [])))
            for b in view.shared_budgets
        ]
        gain = change(clean.se.mean, plain.se.mean) if clean.se and plain.se else None
        rows.append(
            [defence, number(gain, "+.2%"), f"{clean.latency_us - plain.latency_us:+.0f}"]
            + [f"{fmean(clean.infeasible_share):.1%}"]
            + [number(point.rate if point else None, ".1%") for point, _ in worst]
            + [
                number(point.se_change("se_equal_power") if point else None, "+.2%")
                for _, point in worst
            ]
        )
    columns = ["defence", "clean SE", "added µs", "clean infeasible"]
    columns += [
        f"{what}, {b:.0f} m" for what in ("worst rate", "worst SE") for b in view.shared_budgets
    ]
    note = (
        f"Clean SE and time are against “{view.defence}”. Worst SE is "
        "against equal power, which cannot be spoofed."
    )
    if plain.se and plain.se_equal_power:
        note += (
            " Equal power's clean SE is "
            f"{number(change(plain.se_equal_power.mean, plain.se.mean), '+.2%')}."
        )
    return Table(f"Defences against their worst attack, {view.name}", columns, rows, note)


def detection(view: View) -> Table | None:
    rows = []
    for defence, clean in view.clean.items():
        for detector in clean.detectors:
            for point in (point for point in view.points if point.defence == defence):
                firsts = [
                    row.first_alert[detector] for row in point.rows if detector in row.first_alert
                ]
                alerts = sum(row.alerts.get(detector, 0) for row in point.rows)
                rows.append(
                    [
                        detector if detector == defence else f"{detector} in {defence}",
                        point.label,
                        budget(point),
                        f"{len(firsts)} of {len(point.rows)}",
                        f"{max(firsts):,}" if firsts else "–",
                        f"{alerts / point.reports:.1%}",
                        f"{clean.alerts.get(detector, 0):,} in {clean.reports:,}",
                    ]
                )
    columns = ["detector", "attack", "budget", "campaigns detected", "most reports until detection"]
    columns += ["reports with an alert", "false alarms on clean reports"]
    return Table(f"Detectors, {view.name}", columns, rows) if rows else None


def times(view: View) -> Table:
    rows = [
        [label, str(len(points)), f"{sum(point.mean('craft_s') for point in points):.3f}"]
        for label, points in group(view.main, lambda point: point.label).items()
    ]
    note = "On one core, for all the budgets together, without training a surrogate."
    return Table(
        f"Crafting time per cell, {view.name}", ["attack", "budgets", "seconds"], rows, note
    )


def surrogates(view: View) -> Table | None:
    rows = [
        [
            "M2 on public data"
            if record["knowledge"] == "surrogate"
            else f"extracted from “{record['defence']}”",
            f"{record['queries']:,}",
            f"{record['median_error']:.1%}",
            number(record.get("sum_correlation"), ".3f"),
            number(record.get("agreement"), ".1%"),
            f"{record['train_s']:.0f}",
        ]
        for record in view.results.surrogates
        if record["precoder"] == view.precoder
    ]
    columns = [
        "surrogate",
        "queries",
        "median power error",
        "correlation of cell totals",
        "same verdict",
        "seconds",
    ]
    note = (
        "M2 is compared with the optimum, and an extracted copy with the victim, on held-out drops."
    )
    return Table(f"Surrogates, {view.name}", columns, rows, note) if rows else None
