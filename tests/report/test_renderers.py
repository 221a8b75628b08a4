import io
import re
import shutil
import sys
from base64 import b64decode
from statistics import NormalDist
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from polyfuse.flows.report.charts import chart_svg, chart_uri
from polyfuse.flows.report.html import render_html
from polyfuse.flows.report.model import Axis, Curves, Distributions, HeatMap, Report, Section, Table, percent
from polyfuse.flows.report.rulers import Ruler, straightened
from polyfuse.flows.report.terminal import TerminalObserver, printable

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
    section = Section(name, [name, Table([name], [[name]]), *charts_named(name)], headline=True)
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
    ruler = Ruler.around(axis, [straightened(axis, np.array([low, high]))], 0, 300)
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
        Curves(axis, axis, {"a": (values, values[::-1])}),
        Distributions(axis, {"a": values}),
        HeatMap(values[None], ["a"], names, "row", "column", "value"),
    ):
        for node in ElementTree.fromstring(chart_svg(chart)).iter():
            places = [value for name, value in node.items() if name not in ("href", "data-readout")]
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
    assert len(chart_svg(HeatMap(values, names, names, "a", "b", "c"))) < 1_000_000


def test_a_map_too_large_for_its_pixels_shows_the_highest_of_each_span():
    values = np.zeros((1, 3000))
    values[0, 7] = 0.75
    root = ElementTree.fromstring(chart_svg(HeatMap(values, ["a"], list(map(str, range(3000))), "", "", "")))
    assert '"4 to 5", "6 to 7"' in root.get("data-readout")
    assert '["0 0 0 0.75 0' in root.get("data-readout")


def test_in_a_browser_names_stay_text_and_cells_are_read_out(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    names = [f"m{number}" for number in range(1000)]
    large = np.zeros((1000, 1000))
    large[240:260, 740:760] = 0.42
    maps = [
        HeatMap(np.array([[12345]]), [MARKUP], ["b"], "Truth", "Decision", "Samples", high=20_000),
        HeatMap(large, names, names, "Row", "Column", "Value"),
    ]
    sections = [Section("Maps", maps), *report_named(MARKUP).sections]
    (tmp_path / "report.html").write_text(render_html(Report(MARKUP, MARKUP, sections=sections)), "utf-8")
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=quiet) as browser,
    ):
        page, requests, errors = browser.new_page(viewport={"width": 1100, "height": 1500}), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.goto((tmp_path / "report.html").as_uri())
        assert (page.title(), page.inner_text("h1"), page.locator("img").count()) == (MARKUP, MARKUP, 0)

        def point_at(chart, across, down):
            box = page.locator("[data-readout]").nth(chart).locator("> rect").nth(1).bounding_box()
            page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
            return page.inner_text("#readout")

        assert point_at(0, 0.5, 0.5) == f"Truth: {MARKUP}\nDecision: b\nSamples: 12,345"
        assert re.fullmatch(r"Row: m2[45]\d\nColumn: m7[45]\d\nValue: about 0.42", point_at(1, 0.75, 0.25))
        page.mouse.down()
        page.mouse.up()
        assert point_at(1, 0.5, 0.5).endswith("about 0.42")
        assert point_at(1, 0.6, 0.5).endswith("about 0")
    assert ([url for url in requests if not url.startswith("data:")], errors) == (
        [(tmp_path / "report.html").as_uri()],
        [],
    )


def shown(capsys, report, location="run/report.html"):
    with TerminalObserver() as terminal:
        terminal.run_stage("Count", lambda: terminal.progress(1, 2))
        terminal.show(report, location)
    return capsys.readouterr()


def wide_report():
    rows = [[f"rule-{row}", *["95.5% to 97.7%"] * 8] for row in range(50)]
    table = Table(["Rule", *(f"Column {column}" for column in range(8))], rows, highlight=45)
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
    table = Table(["Rule"], [["first"], ["second"], ["third"]], highlight=2, leading=[0])
    report = Report("", "", sections=[Section("Rules", [table], headline=True)])
    assert "first\nthird\nAlso in the report: 1 more row." in shown(capsys, report).out
    assert "first\nsecond\nthird" in shown(capsys, report, "decisions.csv").out


@given(st.floats(1e-11, 0.5), st.integers(0, 3))
def test_only_none_and_all_are_shown_as_such(share, digits):
    for value in (share, 1 - share):
        written = float(percent(value, digits).strip("<>%"))
        assert 0 < written < 100
        assert written == pytest.approx(100 * value, abs=0.51 * 10**-digits)
