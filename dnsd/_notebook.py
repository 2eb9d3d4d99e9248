"""The HTML in which a notebook shows text and figures."""

from __future__ import annotations

import base64
import html
import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def element(tag: str, text: str) -> str:
    """That element, in which the text stays text."""
    # Jupyter would typeset what lies between two dollar signs.
    escaped = html.escape(text).replace("$", "<span>$</span>")
    return f"<{tag}>{escaped}</{tag}>"


def picture(figure: Figure, description: str) -> str:
    """An image element that holds the figure itself."""
    source = f"data:image/png;base64,{base64.b64encode(as_png(figure)).decode()}"
    return f'<img src="{source}" alt="{description}" style="max-width:100%">'


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
