"""Draws the barrier's results."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure

# Mid-tones on a transparent background are legible on both a light and a dark page.
_GRAY = "#78818c"
_LINE_STYLES = {
    "quest": {"color": "#e8590c", "marker": "o", "linewidth": 3},
    "Restate": {"color": "#db61a2", "marker": "v"},
    "LangGraph": {"color": "#2f81f7", "marker": "^"},
    "DBOS": {"color": "#2a9d58", "marker": "s"},
    "Temporal": {"color": "#a371f7", "marker": "D"},
    "Baseline": {"color": _GRAY, "marker": "x", "linestyle": "--"},
}
_GRAY_SETTINGS = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
_SETTINGS = dict.fromkeys(_GRAY_SETTINGS, _GRAY) | {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 11}


def render_barrier_chart(seat_counts: Sequence[int], times_by_label: Mapping[str, Sequence[float]]) -> str:
    """Return an SVG of each engine's time per level against `seat_counts`."""
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure((7.5, 4.2), layout="constrained")
        axes = figure.subplots()
        for label, times in times_by_label.items():
            axes.loglog(seat_counts, [seconds * 1000 for seconds in times], label=label, **_LINE_STYLES[label])
        axes.set(xlabel="Seats", ylabel="Milliseconds per level (lower is faster)")
        axes.set_xticks(seat_counts, map(str, seat_counts))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(color=_GRAY, alpha=0.2)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(times_by_label), frameon=False, columnspacing=1)
        figure.savefig(svg := io.StringIO(), format="svg", transparent=True, metadata={"Date": None})
    return svg.getvalue()
