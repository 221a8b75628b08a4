"""SVG elements. Text and attributes are escaped; only other elements pass through as markup."""

from markupsafe import Markup, escape

from polyfuse.flows.report.text import printable, shortened

INK, FAINT, GRID = "#1c2430", "#5b6675", "#e4e8ee"
LETTER = 6.8  # The width of an average letter, in pixels.
LONGEST_NAME = 28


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


def label(
    text: str, x: float, y: float, anchor: str = "middle", *, upright: bool = True, fill: str = INK
) -> Markup:
    turn = "" if upright else " rotate(-90)"
    return element(
        "text", text, transform=f"translate({x:.1f} {y:.1f}){turn}", dy=".35em", text_anchor=anchor, fill=fill
    )


def name_label(name: str, x: float, y: float, anchor: str, *, upright: bool = True) -> Markup:
    """A user's name, shortened to fit, and whole on hover."""
    short = shortened(name, LONGEST_NAME)
    text = label(short, x, y, anchor, upright=upright)
    return text if short == name else element("g", element("title", name), text)


def room_for(names: list[str]) -> float:
    return LETTER * min(max(map(len, names), default=0), LONGEST_NAME) + 10


def picture(title: str, width: float, height: float, *children: str, **attributes: object) -> Markup:
    """A whole image, which works inside a page and as a file of its own."""
    return element(
        "svg",
        element("rect", width="100%", height="100%", fill="#fff"),
        *children,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width:.0f} {height:.0f}",
        width=round(width),
        height=round(height),
        role="img",
        aria_label=title,
        font_family="system-ui, sans-serif",
        font_size=12,
        **attributes,
    )
