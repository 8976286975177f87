"""`report.html`: one file that needs no other, with its figures also saved beside it."""

import base64
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from spoofcell.storage import write_bytes
from spoofcell_referee.report import effect_figures, rate_figures, tables
from spoofcell_referee.report.findings import findings
from spoofcell_referee.report.style import Drawn, drawing
from spoofcell_referee.report.view import View, views
from spoofcell_referee.results import Results

FIGURES = (
    effect_figures.defences,
    rate_figures.against_budget,
    rate_figures.against_queries,
    rate_figures.against_samples,
    effect_figures.cell_map,
    effect_figures.cell_power,
    effect_figures.breaking_budget,
)
OPEN_TABLES = (tables.defences, tables.success)
FOLDED_TABLES = (tables.harm, tables.detection, tables.surrogates, tables.times)


def write_report(runs: Mapping[str, Results], folder: Path) -> Path:
    """One run's report or, for several, their comparison followed by each one's."""
    several = len(runs) > 1
    with drawing():
        parts = [
            _run(name, results, folder, f"run{number}-" if several else "")
            for number, (name, results) in enumerate(runs.items(), 1)
        ]
        named = {f"{name}, {view.name}": view for name, run in runs.items() for view in views(run)}
        comparison = _save(rate_figures.comparison(named), folder, "") if several else []
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    title = f"Comparison of {len(runs)} runs" if several else parts[0]["title"]
    page = environment.get_template("report.html").render(
        title=title, runs=parts, comparison=comparison
    )
    write_bytes(path := folder / "report.html", page.encode())
    return path


def _run(name: str, results: Results, folder: Path, prefix: str) -> dict[str, Any]:
    return {
        "name": name,
        "title": results.scenario["title"] or "spoofcell run",
        "results": results,
        "reports": sum(row.reports for row in results.rows),
        "sections": [
            _section(view, folder, f"{prefix}{view.precoder}-") for view in views(results)
        ],
        "scenario": results.scenario_toml(),
    }


def _section(view: View, folder: Path, prefix: str) -> dict[str, Any]:
    return {
        "name": view.name,
        "findings": findings(view),
        "figures": _save((drawn for draw in FIGURES for drawn in draw(view)), folder, prefix),
        "open": [table for make in OPEN_TABLES if (table := make(view))],
        "folded": [table for make in FOLDED_TABLES if (table := make(view))],
    }


def _save(figures: Iterable[Drawn], folder: Path, prefix: str) -> list[dict[str, Any]]:
    saved = []
    for drawn in figures:
        name, svg = f"figures/{prefix}{drawn.name}", drawn.render("svg")
        write_bytes(folder / f"{name}.svg", svg)
        write_bytes(folder / f"{name}.png", drawn.render("png"))
        wide = drawn.figure.get_figwidth() > 7
        saved.append(
            {
                "name": name,
                "caption": drawn.caption,
                "wide": wide,
                "svg": base64.b64encode(svg).decode(),
            }
        )
    return saved
