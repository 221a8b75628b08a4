"""SVG elements. Text and attributes are escaped; only other elements pass through as markup.

Ink is `currentColor` and the background has the class `paper`, so that a page can give both another colour.
"""

import textwrap
import unicodedata
from collections.abc import Sequence
from functools import cache

from markupsafe import Markup, escape

from polyfuse.core.codes import Array
from polyfuse.flows.report.escaping import printable, shortened

INK = "#1c2430"
FAINT, GRID = 0.72, 0.13  # Opacities of ink.
# They stand out on white and on black, and colour-blind readers can tell them apart.
COLOURS = ("#2478d4", "#d55e00", "#009e73", "#bd5fa8", "#a98200", "#2b9bbd", "#7d8590")
WIDE, NARROW = 720, 340  # A chart is laid out twice, so that a phone need not shrink its text.
FONT, LINE = 12, 16


def element(tag: str, *children: str, **attributes: object) -> Markup:
    """Write an element. In an attribute's name, `_` stands for `-`.

    >>> print(element("text", "a<b", font_size=12.0))
    <text font-size="12">a&lt;b</text>
    """
    settings = "".join(
        f' {name.strip("_").replace("_", "-")}="{_escaped(value)}"' for name, value in attributes.items()
    )
    return Markup(f"<{tag}{settings}>{''.join(map(_escaped, children))}</{tag}>")


def _escaped(value: object) -> str:
    if isinstance(value, float):
        return f"{round(value, 2):g}"
    return value if isinstance(value, Markup) else escape(printable(value))


def rule(x1: float, y1: float, x2: float, y2: float, opacity: float) -> Markup:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke="currentColor", opacity=opacity)


def path_through(x: Array, y: Array) -> str:
    return "M" + " ".join(map("{:.1f},{:.1f}".format, x.tolist(), y.tolist())) if len(x) else ""


def label(
    text: str,
    x: float,
    y: float,
    anchor: str = "middle",
    *,
    upright: bool = True,
    whole: str | None = None,
    **attributes: object,
) -> Markup:
    """A line of text. If it is a name cut short, `whole` shows on hover."""
    place = f"translate({x:.1f} {y:.1f})" + ("" if upright else " rotate(-90)")
    drawn = element("text", text, transform=place, dy=".35em", text_anchor=anchor, **attributes)
    return drawn if whole in (None, text) else element("g", element("title", whole or ""), drawn)


def paragraph(text: str, x: float, y: float, room: float, anchor: str = "middle") -> list[Markup]:
    """Text in as many lines as it needs."""
    text = printable(text)
    lines = textwrap.wrap(text, max(int(len(text) * room / max(width_of(text), 1) * 0.95), 1))
    return [label(line, x, y + LINE * at, anchor) for at, line in enumerate(lines)]


def width_of(text: str) -> float:
    """Return a generous guess in pixels, since the reader's font is not known."""
    return FONT * sum(map(_ems, text))


@cache
def _ems(letter: str) -> float:
    if letter in "MWmw@%…" or unicodedata.east_asian_width(letter) in "WF":
        return 1.02
    return 0.32 if letter in " .,:;'|!ijlft()-/" else 0.76 if letter.isupper() or letter > "~" else 0.58


def fitted(names: Sequence[str], room: float) -> list[str]:
    return shortened([printable(name) for name in names], lambda name: width_of(name) <= room)


def picture(title: str, width: float, height: float, *children: str) -> Markup:
    """A whole image, which works inside a page and as a file of its own."""
    return element(
        "svg",
        element("rect", width="100%", height="100%", fill="#fff", class_="paper"),
        *children,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width:.0f} {height:.0f}",
        width=round(width),
        height=round(height),
        role="img",
        aria_label=title,
        color=INK,
        fill="currentColor",
        font_family="Helvetica, Arial, sans-serif",
        font_size=FONT,
    )
