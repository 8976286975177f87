"""Figures of success rates: against the budget, the samples and the queries."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from spoofcell_referee.report import style
from spoofcell_referee.report.points import Point, by_budget, group, strongest
from spoofcell_referee.report.style import Drawn
from spoofcell_referee.report.view import View

BUDGET_AXIS, RATE_AXIS = "budget, metres per coordinate", "infeasible allocations"
INTERVALS = "Cells are pooled, and bars are 95% Wilson intervals."
KINDS = {
    "universal": "One shift for every report",
    "per-report": "A shift for each report",
    "universal-queries": "One shift for every report, from queries",
    "per-report-queries": "A shift for each report, from queries",
    "limited": "Attackers with physical limits",
}


def against_budget(view: View) -> Iterator[Drawn]:
    attacks = [p for p in view.main if not p.is_random and p.row.goal == "infeasible"]
    baseline = [point for point in view.main if point.is_random and not point.row.limits]
    kinds = group(attacks, _kind) or {"per-report": []}
    for kind in (kind for kind in KINDS if kind in kinds):
        series = _worth_a_line(kinds[kind])
        for start in range(0, max(len(series), 1), style.SERIES_PER_FIGURE):
            axes = style.new_axes(f"{KINDS[kind]}, {view.name}", BUDGET_AXIS, RATE_AXIS)
            for index, points in enumerate(series[start : start + style.SERIES_PER_FIGURE]):
                budgets = [point.epsilon_m for point in points]
                style.plot_rates(axes, budgets, points, points[0].label, style.series_style(index))
            if chance := baseline or [point for point in view.main if point.is_random][:1]:
                style.plot_rates(
                    axes,
                    [p.epsilon_m for p in chance],
                    chance,
                    chance[0].label + ", without limits" * (kind == "limited" and bool(baseline)),
                    style.BASELINE,
                )
            _add_paper_unit(axes, view.results.network.std_m)
            axes.set_xlim(left=0)
            name = f"success-{kind}" + (f"-{start // style.SERIES_PER_FIGURE + 1}" if start else "")
            yield style.finish(axes, name, f"Success against the budget. {INTERVALS}")


def _add_paper_unit(axes: Axes, std_m: float) -> None:
    convert = (lambda metres: np.divide(metres, std_m), lambda size: np.multiply(size, std_m))
    axes.secondary_xaxis("top", functions=convert).set_xlabel("ε, standard deviations")


def _kind(point: Point) -> str:
    if point.row.limits:
        return "limited"
    return ("universal" if point.row.universal else "per-report") + "-queries" * bool(
        point.row.query_limit
    )


def _worth_a_line(points: list[Point]) -> list[list[Point]]:
    """Sweeps over samples and queries have figures of their own, so only their widest is kept."""
    series = list(group(points, lambda point: point.label).values())
    if len(series) <= style.SERIES_PER_FIGURE:
        return series
    swept = group(series, lambda found: _settings(found[0], "samples")).values()
    return [max(same, key=lambda s: (len(s), s[0].row.query_limit or 0)) for same in swept]


def _settings(point: Point, without: str = "") -> tuple[str, str]:
    return point.row.knowledge, point.settings(without)


def against_samples(view: View) -> Iterator[Drawn]:
    sampled = [point for point in view.main if "samples" in point.row.params]
    sweeps = group(sampled, lambda point: (_settings(point, "samples"), point.epsilon_m))
    swept = [
        points for points in sweeps.values() if len({p.row.params["samples"] for p in points}) > 1
    ]
    if not swept:
        return
    axes = style.new_axes(f"Samples used for crafting, {view.name}", "samples, N", RATE_AXIS)
    for index, points in enumerate(swept):
        points.sort(key=lambda point: point.row.params["samples"])
        label = f"{points[0].row.attack} ({points[0].row.knowledge}), {points[0].epsilon_m:.0f} m"
        samples = [point.row.params["samples"] for point in points]
        style.plot_rates(axes, samples, points, label, style.series_style(index))
    yield style.finish(
        axes, "samples", f"Success against the number of crafting samples. {INTERVALS}"
    )


def against_queries(view: View) -> Iterator[Drawn]:
    plain = [
        point for point in view.main if point.row.goal == "infeasible" and not point.row.limits
    ]
    for universal, name in ((True, "universal"), (False, "per-report")):
        asking = [p for p in plain if p.row.query_limit and p.row.universal == universal]
        budgets = by_budget(asking)
        # A universal shift needs a large budget to show anything, and a fitted one saturates there.
        chosen = (
            sorted(budgets.values(), key=len, reverse=True)[:1]
            if not universal
            else list(budgets.values())[-1:]
        )
        for points in (found for found in chosen if len({p.row.query_limit for p in found}) > 1):
            epsilon_m = points[0].epsilon_m
            unit = "queries in all" if universal else "queries allowed per report"
            axes = style.new_axes(
                f"{KINDS[name]} at {epsilon_m:.0f} m, {view.name}", unit, RATE_AXIS
            )
            for index, series in enumerate(group(points, _settings).values()):
                series.sort(key=lambda point: point.row.query_limit or 0)
                row = series[0].row
                shared = row.reports if row.knowledge == "extracted" and not universal else 1
                limits = [(point.row.query_limit or 0) / shared for point in series]
                style.plot_rates(
                    axes,
                    limits,
                    series,
                    f"{row.attack} ({row.knowledge})",
                    style.series_style(index),
                )
            peers = [p for p in plain if p.epsilon_m == epsilon_m and p.row.universal == universal]
            if best := strongest(point for point in peers if point.row.knowledge == "white-box"):
                axes.axhline(best.rate, color="black", linewidth=1, label="best white-box")
            axes.axhline(points[0].mean("random_rate"), color="0.45", linestyle=":", label="random")
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axes.xaxis.set_minor_formatter("")
            spread = (
                "" if universal else " Extraction's queries are divided among one cell's reports."
            )
            yield style.finish(
                axes, f"queries-{name}", f"Success against queries.{spread} {INTERVALS}"
            )


def comparison(views: Mapping[str, View]) -> Iterator[Drawn]:
    """Each run's strongest attack at each budget."""
    for name, wanted in (("universal", True), ("per-report", False), ("random", None)):
        title = (
            f"{KINDS[name]}: each run's strongest attack"
            if name in KINDS
            else "Random signs in each run"
        )
        axes = style.new_axes(title, BUDGET_AXIS, RATE_AXIS)
        for index, (label, view) in enumerate(views.items()):
            kept = [p for p in view.main if (None if p.is_random else p.row.universal) == wanted]
            best = [max(same, key=lambda point: point.rate) for same in by_budget(kept).values()]
            if best:
                style.plot_rates(
                    axes, [p.epsilon_m for p in best], best, label, style.series_style(index)
                )
        if axes.containers:
            yield style.finish(axes, f"comparison-{name}", INTERVALS)
