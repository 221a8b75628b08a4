import io
import re
import sys
from base64 import b64decode
from statistics import NormalDist
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from polyfuse.flows.report.charts import chart_svg, chart_uri
from polyfuse.flows.report.document import (
    Axis,
    Curves,
    Distributions,
    HeatMap,
    Report,
    ReportTable,
    Section,
    percent,
)
from polyfuse.flows.report.escaping import printable, shortened
from polyfuse.flows.report.heat_map import readout
from polyfuse.flows.report.html import render_html
from polyfuse.flows.report.rulers import Ruler, straightened
from polyfuse.flows.report.svg import NARROW, WIDE, fitted
from polyfuse.flows.report.terminal import TerminalObserver

SVG = "{http://www.w3.org/2000/svg}"
MARKUP = "\"'></svg><img src=x>&lt;[red]"
CONTROL = "a\x1b[2J\x00\n\u202e\udc80"


def charts_named(name):
    axis, values = Axis(name), np.array([0.0, 1.0])
    return [
        Curves(axis, axis, {name: (values, values)}),
        Distributions(axis, {name: values}),
        HeatMap(np.eye(1), [name], [name], name, name, name),
    ]


def report_named(name):
    section = Section(name, [name, ReportTable([name], [[name]]), *charts_named(name)], headline=True)
    return Report(name, name, [name], [name], [section] * 3, {name: name})


def points_of(chart):
    line = ElementTree.fromstring(chart_svg(chart)).find(f".//{SVG}path").get("d")
    return np.array(re.findall(r"([\d.]+),([\d.]+)", line), float)


@pytest.mark.parametrize("name", [MARKUP, CONTROL])
def test_a_chart_stands_alone_and_keeps_names_as_text(name):
    for chart in charts_named(name):
        root = ElementTree.fromstring(b64decode(chart_uri(chart).partition(",")[2]))
        assert root.tag == f"{SVG}svg"
        assert printable(name) in list(root.itertext())


def test_the_page_holds_no_control_character():
    assert not set(render_html(report_named(CONTROL))) & set("\x1b\x00\u202e\udc80")


@pytest.mark.parametrize(
    ("axis", "low", "high", "expected"),
    [
        (Axis(""), 0, 0.3, ["0", "0.1", "0.2", "0.3"]),
        (Axis(""), 1, 2, ["1", "2"]),
        (Axis("", percent=True), 0.9985, 1, ["99.85%", "99.9%", "99.95%", "100%"]),
        (Axis("", "log"), 1, 10_000, ["1", "10", "100", "1,000", "10,000"]),
        (Axis("", "probit", percent=True), 1e-4, 0.5, ["0.01%", "1%", "10%", "50%"]),
    ],
)
def test_ticks_are_round(axis, low, high, expected):
    ruler = Ruler.around(axis, [np.array([low, high])], 0, 300)
    assert [text for _, text in ruler.ticks(60)] == expected


def test_the_probit_axis_is_the_normal_quantile():
    rates = np.array([1e-9, 1e-4, 0.03, 0.5, 0.8, 0.9999])
    assert_allclose(
        straightened(Axis("", "probit"), rates), [NormalDist().inv_cdf(rate) for rate in rates], atol=1e-3
    )


@given(
    st.lists(
        st.floats(-1e12, 1e12, width=64).map(lambda value: round(value, 12))
        | st.sampled_from([np.nan, np.inf, 0.5, 1]),
        max_size=5,
    ),
    st.sampled_from(["linear", "log", "probit"]),
)
def test_any_values_give_a_valid_picture(values, scale):
    axis, values = Axis("x", scale), np.array(values)
    names = list(map(str, range(len(values))))
    for chart in (
        Curves(axis, axis, {"a": (values, values[::-1])}, diagonal="same"),
        Curves(
            axis,
            axis,
            {},
            None,
            {name: (x, x) for name, x in zip(names, values, strict=True)},
            *[dict(zip(names, values, strict=True))] * 2,
        ),
        Distributions(axis, {"a": values}),
        HeatMap(values[None], ["a"], names, "row", "column", "value"),
    ):
        for node in ElementTree.fromstring(chart_svg(chart)).iter():
            places = [value for name, value in node.items() if name != "href"]
            assert not re.search("nan|inf", " ".join(places))


def test_a_long_line_is_thinned_but_keeps_its_spike():
    x, y = np.arange(300_000), np.zeros(300_000)
    y[123_456] = 1
    thinned = points_of(Curves(Axis(""), Axis(""), {"a": (x, y)}))
    corners = points_of(Curves(Axis(""), Axis(""), {"a": (x[[0, 123_456, -1]], y[[0, 123_456, -1]])}))
    assert len(thinned) < 3000
    assert_allclose(thinned[[0, thinned[:, 1].argmin(), -1]], corners, atol=1)


def test_a_million_noisy_cells_take_under_a_megabyte():
    names = [f"member {number}" for number in range(1000)]
    values = np.random.default_rng(0).normal(0.1, 0.03, (1000, 1000))
    assert (
        len(render_html(Report("", "", sections=[Section("", [HeatMap(values, names, names, *"abc")])])))
        < 1e6
    )


def test_a_map_too_large_for_its_pixels_shows_the_highest_of_each_span():
    values = np.zeros((1, 3000))
    values[0, 7] = 0.75
    found = readout(HeatMap(values, ["a"], list(map(str, range(3000))), "", "", ""))
    assert found["names"][1][2:4] == ["4 to 5", "6 to 7"]
    assert found["values"][0].startswith("0 0 0 0.75 0")


@given(
    st.lists(st.text("ab木", min_size=1, max_size=6), min_size=1, max_size=8, unique=True), st.integers(0, 9)
)
def test_shortened_names_fit_and_stay_apart(middles, padding):
    names = ["x" * 4 * padding + middle * 3 + "y" * 30 for middle in middles]
    short = shortened(names, lambda name: len(name) <= 12)
    assert len(set(short)) == len(names)
    assert max(map(len, short)) <= 12


def test_a_short_name_shows_where_it_differs():
    kinds = ["adam", "lion", "sgd", "lamb"]
    short = fitted([f"convnext_large_finetuned_{kind}_cosine_schedule_seed_0" for kind in kinds], 120)
    assert all(kind in name for kind, name in zip(kinds, short, strict=True))


def test_every_curve_is_drawn_inside_the_axes_and_differs_without_colour():
    rates = np.geomspace(1e-4, 0.5, 50)
    lines = {f"m{number}": (rates, rates[::-1] / (number + 1)) for number in range(30)}
    axis = Axis("Rate", "probit", percent=True)
    chart = Curves(axis, axis, {**lines, "flawless": (rates, 0 * rates)}, "flawless", x_marks={"far": 1e-7})
    root = ElementTree.fromstring(chart_svg(chart))
    corners = np.array([[line.get("x1"), line.get("y1")] for line in root.iter(f"{SVG}line")], float)
    looks = {}
    for trace in root.findall(f"{SVG}g"):
        name, line, *markers = trace
        points = np.array(re.findall(r"([\d.]+),([\d.]+)", line.get("d")), float)
        assert len(points) == (2 if name.text == "far" else 50)
        assert (points[:, 0] > corners[:, 0].min()).all() and (points[:, 1] <= corners[:, 1].max()).all()
        looks[name.text] = line.get("stroke-dasharray"), line.get("stroke-width"), markers[0].get("d")
    assert len(set(looks.values())) == 32
    assert list(looks)[-1] == "flawless"  # On top.
    assert "0%" in root.itertext()


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_one_pair_among_a_thousand_members_can_be_seen_and_the_diagonal_cannot(width):
    names, values = list(map(str, range(1000))), np.eye(1000)
    values[500, 501] = 1
    root = ElementTree.fromstring(chart_svg(HeatMap(values, names, names, "Member", "Member", ""), width))
    cells = root.find(f"{SVG}svg[@class='cells']")
    grey = np.array(Image.open(io.BytesIO(b64decode(cells[0].get("href").partition(",")[2]))).convert("LA"))
    assert (grey[..., 0] < 128).sum() == 1
    assert len(grey) <= float(cells.get("height")) / 2
    assert len(root.find(f"{SVG}g[@class='rows']")) >= 10


def shown(capsys, report, location="run/report.html"):
    with TerminalObserver() as terminal:
        terminal.run_stage("Count", lambda: terminal.progress(1, 2))
        terminal.show(report, location)
    return capsys.readouterr()


def wide_report():
    rows = [[f"rule-{row}", *["95.5% to 97.7%"] * 8] for row in range(50)]
    table = ReportTable(["Rule", *(f"Column {column}" for column in range(8))], rows, highlight=45)
    return Report("", "word " * 30, sections=[Section("Rules", [table], True), Section("Hidden", [table])])


@pytest.mark.parametrize("name", [MARKUP, CONTROL])
def test_the_terminal_prints_names_as_text(capsys, name):
    out = shown(capsys, report_named(name)).out
    assert out.count(printable(name)) == 3 + 3 * 3
    assert "\x1b" not in out


def test_a_pipe_gets_whole_lines_and_no_bars(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    out, err = shown(capsys, wide_report())
    assert out.startswith(wide_report().verdict)
    assert out.endswith("Report: run/report.html\n")
    assert ("Column 7" in out, "Hidden" in out, err) == (True, False, "")


def test_at_80_columns_figures_stay_whole_and_the_rest_is_named(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "80")
    out = re.sub(r"\x1b\[[\d;]*m", "", shown(capsys, wide_report()).out)
    assert max(map(len, out.splitlines())) <= 80
    assert re.search(r"rule-45( +95.5% to 97.7%){4}\n", out)
    assert "Column 4, Column 5, Column 6, Column 7, 19 more rows" in out


def test_a_terminal_gets_bars_and_its_cursor_back_after_a_failure(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(ZeroDivisionError), TerminalObserver() as terminal:
        terminal.run_stage("Count [pairs]", lambda: terminal.progress(1, 2) or 1 / 0)
    assert "Count [pairs]" in screen.getvalue()
    assert screen.getvalue().rfind("\x1b[?25h") > screen.getvalue().rfind("\x1b[?25l")


def test_the_terminal_shows_only_the_leading_rows_unless_there_is_no_page(capsys):
    table = ReportTable(["Rule"], [["first"], ["second"], ["third"]], highlight=2, leading=[0])
    report = Report("", "", sections=[Section("Rules", [table], headline=True)])
    assert "first\nthird\nAlso in the report: 1 more row." in shown(capsys, report).out
    assert "first\nsecond\nthird" in shown(capsys, report, "decisions.csv").out


@given(st.floats(1e-11, 0.5), st.integers(0, 3))
def test_only_none_and_all_are_shown_as_such(share, digits):
    for value in (share, 1 - share):
        written = float(percent(value, digits).strip("<>%"))
        assert 0 < written < 100
        assert written == pytest.approx(100 * value, abs=0.51 * 10**-digits)
