"""Figures of what an attack does: to positions, to powers, and to each defence."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from spoofcell_referee.report import style
from spoofcell_referee.report.points import Point, by_budget, change, most_harmful, strongest
from spoofcell_referee.report.style import COLOURS, Drawn
from spoofcell_referee.report.view import View


def _showcase(view: View) -> list[Point]:
    """The strongest universal attack and the strongest per-report one."""
    attacks = [point for point in view.main if not point.is_random] or view.main
    kinds = ([p for p in attacks if p.row.universal == universal] for universal in (True, False))
    return list(filter(None, map(strongest, kinds)))


def cell_map(view: View) -> Iterator[Drawn]:
    network, point = view.results.network, _showcase(view)[0]
    true = np.array(view.clean[view.defence].example_m[point.row.cell]).reshape(-1, 2)
    spoofed = np.array(view.detail(point.row).example_m).reshape(-1, 2)
    axes = style.new_axes(
        f"{point.label} at {point.epsilon_m:.0f} m, {view.name}", "x, m", "y, m", 5.4
    )
    side, centres = network.cell_side_m, network.centres_m[:, 0]
    for cell, (x, y) in enumerate(centres):
        is_target = cell == point.row.cell
        face, label = ("0.92", "target cell") if is_target else ("none", None)
        axes.add_patch(
            Rectangle((x - side / 2, y - side / 2), side, side, fc=face, ec="0.5", label=label)
        )
        axes.annotate(str(cell), (x, y), (6, -3), textcoords="offset points", color="0.3")
    for start, end in zip(true, spoofed, strict=True):
        axes.annotate(
            "",
            tuple(end),
            tuple(start),
            arrowprops={"arrowstyle": "->", "color": "0.35", "lw": 0.8},
        )
    axes.plot(*centres.T, "k^", markersize=7, label="base station")
    axes.plot(*true.T, "o", color=COLOURS[0], label="true position")
    axes.plot(*spoofed.T, "s", color=COLOURS[1], markerfacecolor="white", label="spoofed position")
    axes.set_aspect("equal")
    axes.grid(visible=False)
    yield style.finish(
        axes, "map", "The first test drop, and what the victim was told.", rates=False
    )


def cell_power(view: View) -> Iterator[Drawn]:
    clean = view.clean[view.defence].total_mw
    series = {"no attack": clean} | {
        f"{point.label}, {point.epsilon_m:.0f} m": {
            row.cell: view.detail(row).total_mw for row in point.rows
        }
        for point in _showcase(view)
    }
    axes = style.new_axes(f"Total power of the target cell, {view.name}", "cell", "mW")
    for index, (label, cells) in enumerate(series.items()):
        known = {list(clean).index(cell): spread for cell, spread in cells.items() if spread}
        x = np.array(list(known)) + 0.22 * (index - (len(series) - 1) / 2)
        _, p5, p25, median, p75, p95, _ = np.array(list(known.values())).reshape(-1, 7).T
        look: dict[str, Any] = style.series_style(index) | {
            "linestyle": "none",
            "markeredgecolor": "black",
        }
        axes.vlines(x, p5, p95, look["color"], linewidth=1)
        axes.vlines(x, p25, p75, look["color"], linewidth=5)
        axes.plot(x, median, label=f"\N{ZERO WIDTH SPACE}{label[:48]}", **look)
    axes.axhline(
        view.results.network.p_max_mw, color="black", linestyle="--", linewidth=1, label="limit"
    )
    axes.set_xticks(range(len(clean)), list(map(str, clean)))
    axes.set_xlim(-0.6, len(clean) - 0.4)
    axes.grid(visible=False, axis="x")
    caption = "Before and after spoofing: median, quartiles, and 5th to 95th percentile."
    yield style.finish(axes, "power", caption, rates=False)


def breaking_budget(view: View) -> Iterator[Drawn]:
    if not view.broken_at_m.size:
        return
    largest = max(point.epsilon_m for point in view.main)
    title = f"The smallest budget that breaks a drop, {view.name}"
    axes = style.new_axes(title, "metres per coordinate", "drops that are broken")
    x = np.linspace(0, largest + 0.01, 400)
    found = np.searchsorted(np.sort(view.broken_at_m), x, "right") / view.broken_at_m.size
    axes.plot(x, found, color=COLOURS[1], label="at least: an attack was found")
    caption = "The smallest shift with which any attack of this run succeeded."
    if view.certified_m.size:
        unproven = np.searchsorted(np.sort(view.certified_m), x, "left") / view.certified_m.size
        axes.plot(x, unproven, "--", color=COLOURS[0], label="at most: the rest is proven safe")
        axes.fill_between(x, found, unproven, color="0.9")
        caption += " The certified radii bound it from the other side, and the truth lies between."
    axes.set_xlim(0, largest * 1.02 + 0.01)
    yield style.finish(axes, "breaking-budget", caption)


def defences(view: View) -> Iterator[Drawn]:
    if len(view.clean) < 2 or not view.shared_budgets:
        return
    figure = Figure((8.2, 1.9 + 0.3 * len(view.clean)), layout="constrained")
    rates, efficiency = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    budget, places = view.shared_budgets[0], np.arange(len(view.clean))
    attacked = [
        by_budget(p for p in view.points if p.defence == d).get(budget, []) for d in view.clean
    ]
    worst = [max((point.rate for point in points), default=0) for points in attacked]
    rates.bar_label(
        rates.barh(places, worst, 0.6, color="0.55"), [f"{rate:.1%}" for rate in worst], padding=3
    )
    rates.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], xlabel="infeasible under the worst attack")
    rates.set_yticks(places, list(view.clean))
    rates.invert_yaxis()
    before = [
        c.se and c.se_equal_power and change(c.se.mean, c.se_equal_power.mean)
        for c in view.clean.values()
    ]
    after = [(p := most_harmful(points)) and p.se_change("se_equal_power") for points in attacked]
    ends = np.array([before, after], float)
    efficiency.hlines(places, *ends, color="0.7")
    for values, label, index in zip(ends, ("no attack", "worst attack"), itertools.count()):
        efficiency.plot(
            values, places, label=label, **style.series_style(index) | {"linestyle": "none"}
        )
    efficiency.axvline(0, color="black", linestyle="--", linewidth=1, label="equal power")
    efficiency.set_xlabel("mean SE against equal power")
    for axes in (rates, efficiency):
        axes.xaxis.set_major_formatter(style.per_cent)
    figure.suptitle(
        f"Defences against {budget:.0f} m of spoofing, {view.name}", x=0.01, ha="left", fontsize=11
    )
    figure.legend(loc="outside lower right", ncols=3)
    yield Drawn(
        "defences", "Each defence's worst case over all the attacks, on the same drops.", figure
    )
