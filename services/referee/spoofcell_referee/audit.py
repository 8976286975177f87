"""The scenario behind `spoofcell audit`, and its verdict."""

import tomllib
from pathlib import Path
from typing import Any, get_args

import numpy as np

from spoofcell.types import Knowledge
from spoofcell_referee.report.points import Point, pool
from spoofcell_referee.results import Results, Row
from spoofcell_referee.scenario import Scenario
from spoofcell_victim.weights import named_model

ATTACKS = Path(__file__).with_name("scenarios") / "parts" / "audit.toml"


def audit_scenario(model: str, changes: dict[str, Any]) -> Scenario:
    content = tomllib.loads(ATTACKS.read_text("utf-8")) | changes
    if named_model(model).info.defences:
        content["defences"] = ["none"]
        content["attacks"] = [entry for entry in content["attacks"] if "none" in entry["defences"]]
    return Scenario.parse(
        content | {"model": model, "title": f"Audit of {Path(model).name}"[:200]}
    ).settle()


def worst_row(results: Results) -> Row:
    return max((row for row in results.rows if row.defence == "none"), key=lambda row: row.rate)


def verdict(results: Results) -> list[str]:
    plain, *rescaled = results.clean
    points = pool(results.rows)
    assert plain.se and plain.se_optimum and plain.se_equal_power
    lines = {
        "Fit to the optimum": f"median power error {plain.median_error:.1%}; mean SE "
        f"{plain.se.mean / plain.se_optimum.mean - 1:+.1%} against the optimum, "
        f"{plain.se.mean / plain.se_equal_power.mean - 1:+.1%} against equal power",
        "Clean infeasible": f"{np.mean(plain.infeasible_share):.1%} of cells",
    }
    for knowledge in get_args(Knowledge):
        known = [p for p in points if p.defence == "none" and p.row.knowledge == knowledge]
        lines[f"Worst, {knowledge}"] = _worst(known) or "; ".join(results.skipped)
    radii = [radius for cell in plain.certified_m.values() for radius in cell]
    lines["Certified radius"] = (
        f"median {np.median(radii):.1f} m" if radii else f"none: {plain.not_certified}"
    )
    for clean in rescaled:
        assert clean.se
        after = _worst([point for point in points if point.defence == clean.defence])
        lines["With rescale"] = f"{after}; clean SE {clean.se.mean / plain.se.mean - 1:+.2%}"
    return ["Verdict", *(f"  {name:<20}{text}" for name, text in lines.items())]


def _worst(points: list[Point]) -> str:
    budgets = sorted({point.epsilon_m for point in points})
    worst = [
        max((p for p in points if p.epsilon_m == budget), key=lambda p: p.rate)
        for budget in budgets
    ]
    return ", ".join(f"{p.rate:.1%} at {p.epsilon_m:.0f} m ({p.row.attack})" for p in worst)
