"""Matplotlib figures in one style, for pages and for the docs."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser draws the text, so tokens in any script show.
    "svg.hashsalt": "w2c",
    "text.parse_math": False,  # A "$" in a column name or a token is text.
    "text.usetex": False,
}


@contextmanager
def plotting(width: float = 6.4, height: float = 3.4, *, arranged: bool = True) -> Iterator[Figure]:
    """Yield a new figure, sized in inches. It needs no display, and leaves pyplot's state alone.

    Having the axes `arranged` around their labels takes longer than drawing them.
    """
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width, height))
        figure.set_layout_engine("constrained" if arranged else "none")
        yield figure


def inline(figure: Figure, description: str) -> Markup:
    """Return the figure as an `<img>` that needs no other file."""
    data = base64.b64encode(_save(figure, "svg", {"Date": None, "Creator": None})).decode("ascii")
    return Markup('<img class="plot" alt="{}" src="data:image/svg+xml;base64,{}">').format(description, data)


def to_png(figure: Figure) -> bytes:
    """Return the figure as a PNG file, without the name of the software that drew it."""
    return _save(figure, "png", {"Software": None})


def _save(figure: Figure, kind: str, metadata: dict[str, None]) -> bytes:
    for axes in figure.axes:
        # Logarithmic axes write their labels as mathematics, which is otherwise turned off.
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() != "linear":
                axis.set_major_formatter("{x:g}")
                low, high = sorted(axis.get_view_interval())
                axis.set_minor_formatter("{x:g}" if low > 0 and high < 10 * low else "")
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=kind, dpi=130, metadata=metadata)
    return buffer.getvalue()
