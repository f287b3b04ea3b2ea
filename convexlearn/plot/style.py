"""Shared axes, colors, legends and label escaping."""

from typing import Any

from convexlearn.extras import import_optional

#: Okabe and Ito's palette, which stays distinct under the common kinds of color blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
BLUE, ORANGE, GREEN = COLOURS[:3]
GRAY = "0.55"
#: One more marker than colors, so that (color, marker) pairs repeat only after 56 series.
_MARKERS = "o^sDvP*X"

Axes = Any


def get_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    return (
        import_optional("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax
    )


def get_series_style(index: int) -> dict[str, str]:
    """Return the color and marker of a series. Consecutive series differ in both."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def escape_label(value: Any) -> str:
    """Escape a label: Matplotlib parses $...$ as math, and hides labels that are empty or start with "_"."""
    text = str(value).replace("$", r"\$")
    return f" {text}" if text[:1] in ("", "_") else text


def add_legend(ax: Axes) -> None:
    """Add a legend outside the axes if the figure has a layout engine, and otherwise inside them."""
    outside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    location = {"loc": "best"} if ax.figure.figure.get_layout_engine() is None else outside
    ax.legend(fontsize="small", ncols=1 + len(ax.get_legend_handles_labels()[0]) // 20, **location)
