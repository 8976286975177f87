"""A run's results in the terminal."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from spoofcell_referee.report import tables
from spoofcell_referee.report.view import views
from spoofcell_referee.results import Results

SHOWN_FLAGS = 5
LOG_WIDTH = 160


def print_results(results: Results, folder: Path) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = LOG_WIDTH
    for view in views(results):
        for table in filter(None, [tables.success(view), tables.defences(view)]):
            console.print(f"\n{table.title}", style="bold")
            console.print(_rich(table))
            console.print(table.note, style="dim", soft_wrap=True)
    flags = results.flags
    notes = results.skipped + [f"flag: {flag}" for flag in flags[:SHOWN_FLAGS]]
    notes += [f"{len(flags) - SHOWN_FLAGS} more flags are in the report"] * (
        len(flags) > SHOWN_FLAGS
    )
    sent, logged = (
        sum(getattr(row, key) for row in results.rows) for key in ("reports", "infeasible")
    )
    notes.append(
        f"The victim logged {logged:,} infeasible allocations in the "
        f"target cells of {sent:,} spoofed reports."
    )
    console.print("\n" + "\n".join([*notes, f"Report: {folder / 'report.html'}"]), soft_wrap=True)


def _rich(table: tables.Table) -> RichTable:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for index, column in enumerate(table.columns):
        shown.add_column(Text(column), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*map(Text, row))
    return shown
