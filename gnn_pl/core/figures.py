"""Drawing a figure as a PNG, in the style that all of the report's pictures share."""

import base64
import functools
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

_STYLE: Any = {
    "text.parse_math": False,  # A $ in a user's label is a dollar.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass
class Picture:
    """One figure of a run's report.

    Args:
        title: The figure's heading.
        caption: The text beneath it.
        png: The content of a PNG file.
        wide: Whether it takes the whole width of the page.
        shows_rows: Whether it shows single test rows, and so must not go to a logger.

    >>> png = Picture.draw(lambda figure: figure.subplots().plot([1, 4, 9]))
    >>> Picture("Squares", "The first three.", png).address[:22]
    'data:image/png;base64,'
    """

    title: str
    caption: str
    png: bytes
    wide: bool = False
    shows_rows: bool = False

    @staticmethod
    def draw(function: Callable[[Figure], Any]) -> bytes:
        """Make a PNG in the report's style.

        Args:
            function: Draws on the matplotlib `Figure` that it is given.
        """
        return picture(function)()

    @property
    def address(self) -> str:
        """The picture as a `data:` URL."""
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def picture(draw: Callable[..., None]) -> Callable[..., bytes]:
    """Turn a function that draws on a figure, its first argument, into one that returns a PNG."""

    @functools.wraps(draw)
    def png(*args: Any) -> bytes:
        with rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure, content = Figure((5, 3.4), dpi=130, layout="constrained"), io.BytesIO()
            draw(figure, *args)
            for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
                if axis.get_scale() != "linear":  # Its own labels are TeX, which is turned off.
                    axis.set_major_formatter("{x:g}")
                    axis.set_minor_formatter("")
            # `savefig` would go through the figure twice.
            FigureCanvasAgg(figure).print_png(content, metadata={"Software": None})
        return content.getvalue()

    return png


def short(names: Sequence[str]) -> list[str]:
    """Put each name on one line, and cut it to the length of a label."""
    lines = (" ".join(name.split()) for name in names)
    return [line if len(line) <= 24 else line[:23] + "…" for line in lines]
