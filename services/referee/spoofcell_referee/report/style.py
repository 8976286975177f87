"""The look of every figure. Series differ in marker and dash too, so no figure needs colour."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spoofcell_referee.report.points import Point

# Okabe and Ito's palette, without its yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#E69F00", "#56B4E9")
MARKERS = "os^Dv<>P"
DASHES = ("-", "--", "-.")
BASELINE: dict[str, Any] = {"color": "0.45", "marker": "x", "linestyle": ":"}
SERIES_PER_FIGURE = 8
SETTINGS: Any = {
    "font.size": 10.5,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.markersize": 5.5,
    "text.parse_math": False,
    "svg.hashsalt": "spoofcell",
}


class Drawn(NamedTuple):
    name: str
    caption: str
    figure: Figure

    def render(self, suffix: str) -> bytes:
        content = io.BytesIO()
        undated = {"Date": None} if suffix == "svg" else None
        self.figure.savefig(content, format=suffix, dpi=200, metadata=undated)
        # The first format has settled the layout.
        self.figure.set_layout_engine("none")
        return content.getvalue()


@contextmanager
def drawing() -> Iterator[None]:
    with mpl.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_axes(title: str, x: str, y: str, height: float = 4.2) -> Axes:
    axes = Figure((5.8, height), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.set_title(textwrap.fill(title, 62), loc="left")
    return axes


def per_cent(share: float, _position: float) -> str:
    return f"{round(100 * share, 6):g}%".replace("-", "−")


def series_style(index: int) -> dict[str, Any]:
    colour = COLOURS[index % len(COLOURS)]
    return {
        "color": colour,
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
        "markerfacecolor": "white" if index % 2 else colour,
    }


def plot_rates(
    axes: Axes, x: Sequence[float], points: Sequence[Point], label: str, style: dict[str, Any]
) -> None:
    errors = [[p.rate - p.ci95[0] for p in points], [p.ci95[1] - p.rate for p in points]]
    rates = [point.rate for point in points]
    drawn = axes.errorbar(x, rates, errors, capsize=2, linewidth=1.4, elinewidth=0.8, **style)
    # Matplotlib hides a label that starts with an underscore.
    drawn.set_label(f"\N{ZERO WIDTH SPACE}{textwrap.fill(label, 36)}")


def finish(axes: Axes, name: str, caption: str, *, rates: bool = True) -> Drawn:
    """Put the legend below the axes, and make the figure taller by as much."""
    figure = axes.get_figure(root=True)
    assert figure
    if rates:
        axes.yaxis.set_major_formatter(per_cent)
        axes.set_ylim(0, min(axes.get_ylim()[1], 1.03))
    if labels := axes.get_legend_handles_labels()[1]:
        figure.legend(loc="outside lower center", ncols=2, handlelength=3)
        figure.set_figheight(
            figure.get_figheight() + 0.1 * sum(len(s.splitlines()) for s in labels)
        )
    return Drawn(name, caption, figure)
