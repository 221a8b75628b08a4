import csv
import html
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from browsing import chromium

from polyfuse.flows.report.document import Axis, Curves, Distributions, HeatMap, Report, ReportTable, Section
from polyfuse.flows.report.html import render_html

MARKUP = "\"'></svg><img src=x>&lt;[red]"
ARABIC = ["نموذج أول", "نموذج ثاني 2", "ثالث"]
NAMES = [MARKUP, "=1+1", "-2+3", "木" * 40, "W" * 90, *ARABIC]
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
A4_TEXT_WIDTH = 680
CURVES, SMALL_MAP, LARGE_MAP = 0, 2, 3


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    members, large = [f"m{number}" for number in range(400)], np.zeros((400, 400))
    large[90:110, 290:310] = 0.42
    rows = [[name, "-0.5", *["95.55% to 97.75%"] * 14] for name in NAMES]
    table = ReportTable(
        ["Rule", *(f"Figure {number}" for number in range(15))], rows, highlight=4, leading=[0]
    )
    lines = {name: ([1, 2], [at / 10, 0.9]) for at, name in enumerate(NAMES)}
    charts = [
        Curves(Axis("Cost"), Axis("Accuracy", percent=True), lines, points={NAMES[3]: (2, 0.5)}),
        Distributions(Axis("Accuracy"), dict.fromkeys(NAMES, np.array([0.1, 0.2]))),
        HeatMap(
            np.arange(64).reshape(8, 8) * 1001, NAMES, NAMES, "Truth", "Decision", "Samples", high=64_000
        ),
        HeatMap(large, members, members, "Row", "Column", "Value"),
    ]
    sections = [
        Section("Rules", [table], headline=True),
        Section("Charts", charts, unfolded=True),
        Section("More", ["Small print", table]),
    ]
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(
        render_html(Report(MARKUP, MARKUP, [f"Keep {', '.join(ARABIC)}."], [], sections)), "utf-8"
    )
    return path


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, file):
    """Whatever a test does, the page must load nothing else and log no error."""
    pages, complaints = [], []

    def open_page(**settings):
        pages.append(page := browser.new_page(**settings))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on(
            "request", lambda sent: sent.url.startswith(("data:", file.as_uri())) or complaints.append(sent)
        )
        page.goto(file.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert complaints == []


def chart(page, number):
    return page.locator(".chart > div > svg:visible").nth(number)


def spot(part, across=0.5, down=0.5):
    part.scroll_into_view_if_needed()
    box = part.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def test_names_stay_text_and_in_order_and_the_rest_folds_away(opened):
    page = opened()
    assert (page.title(), page.inner_text("h1"), page.locator("img").count()) == (MARKUP, MARKUP, 0)
    listed = sorted(page.locator("header bdi").all(), key=lambda name: name.bounding_box()["x"])
    assert [name.inner_text() for name in listed] == ARABIC
    assert page.locator("td:first-child:visible").all_inner_texts() == [NAMES[0], NAMES[4]]
    page.get_by_label("Show all 8 rows").first.check()
    assert page.locator("td:first-child:visible").all_inner_texts() == NAMES


def test_paper_gets_every_row_and_column(opened):
    page = opened(viewport={"width": A4_TEXT_WIDTH, "height": 1000}, color_scheme="dark")
    page.emulate_media(media="print")
    cells = page.eval_on_selector_all("td", "cells => cells.map(cell => cell.getBoundingClientRect().right)")
    assert len(cells) == 2 * 8 * 16 and min(cells) > 0 and max(cells) <= A4_TEXT_WIDTH
    assert "Small print" in page.inner_text("main")
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(28, 36, 48)"


@pytest.mark.parametrize(
    "settings", [PHONE, {"viewport": {"width": 710, "height": 800}}], ids=["phone", "tablet"]
)
def test_text_is_legible_and_whole_on_a_small_screen(opened, settings):
    page = opened(**settings)
    texts = page.locator(".chart > div > svg:visible text").evaluate_all(
        """texts => texts.map(text => {
            const [box, frame] = [text, text.ownerSVGElement].map(each => each.getBoundingClientRect());
            const { a, b } = text.getScreenCTM();
            const spill = Math.max(frame.left - box.left, box.right - frame.right, box.bottom - frame.bottom);
            return [parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b), spill];
        })"""
    )
    sizes, spills = np.transpose(texts)
    assert len(texts) > 100 and sizes.min() >= (11 if settings is PHONE else 10) and spills.max() < 1
    width = settings["viewport"]["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    figure = page.locator(".chosen td").nth(1).bounding_box()
    assert figure["x"] + figure["width"] < width


def test_the_dark_theme_reaches_the_charts(opened):
    page = opened(color_scheme="dark")
    ink, paper = (
        np.mean([*map(int, re.findall(r"\d+", part.first.evaluate("each => getComputedStyle(each).fill")))])
        for part in (chart(page, CURVES).locator("text"), chart(page, CURVES).locator("rect"))
    )
    assert ink > 200 and paper < 50


def test_a_mouse_reads_cells_and_zooms_until_every_row_has_its_name(opened):
    page = opened()
    frame = chart(page, LARGE_MAP).locator(".frame")
    page.mouse.move(*spot(frame, 0.75, 0.25))
    assert re.fullmatch(r"Row: m(99|100)\nColumn: m(299|300)\nValue: about 0.42", page.inner_text("#readout"))
    page.mouse.click(*spot(frame, 0.75, 0.25))
    names = chart(page, LARGE_MAP).locator(".rows text")
    assert {f"m{number}" for number in range(85, 115)} <= set(names.all_text_contents())
    page.mouse.move(spot(frame, 0.95)[0], spot(names.filter(has_text="m105"))[1])
    assert re.fullmatch(r"Row: m105\nColumn: m3\d\d\nValue: about 0", page.inner_text("#readout"))
    page.mouse.click(*spot(frame, -0.03))
    assert names.first.text_content() == "m0"


def test_a_finger_reads_cells_and_curves(opened):
    page = opened(**PHONE)
    page.touchscreen.tap(*spot(chart(page, SMALL_MAP).locator(".frame"), 0.99, 0.15))
    assert page.inner_text("#readout") == f"Truth: =1+1\nDecision: {NAMES[7]}\nSamples: 15,015"
    box = page.locator("#readout").bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= 390
    page.touchscreen.tap(*spot(chart(page, CURVES).locator("[data-order='2'] .marker").first))
    assert page.inner_text("#readout") == "-2+3\nCost: 1\nAccuracy: 20%"


def test_keys_read_cells_and_curves(opened):
    page = opened()

    def after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.inner_text("#readout")

    page.locator("summary", has_text="Charts").focus()
    assert after("Tab", "ArrowDown", "ArrowDown", "ArrowRight") == "=1+1\nCost: 2\nAccuracy: 90%"
    chart(page, SMALL_MAP).focus()
    assert after(*["ArrowDown"] * 3, "ArrowRight") == "Truth: -2+3\nDecision: =1+1\nSamples: 17,017"
    assert after("Tab", "Tab", "ArrowDown", "Enter", *["Shift+ArrowDown"] * 9).startswith("Row: m90\n")
    assert chart(page, LARGE_MAP).locator(".rows text").all_text_contents()[-2:] == ["m89", "m90"]


def test_tables_and_charts_are_saved_even_from_a_notebook(opened, file):
    page = opened(color_scheme="dark")
    page.set_content(f'<iframe width=900 srcdoc="{html.escape(file.read_text("utf-8"))}"></iframe>')

    def saved(kind):
        with page.expect_download() as download:
            page.frame_locator("iframe").get_by_role("button", name=f"Save as {kind}").first.click()
        return download.value.suggested_filename, Path(download.value.path()).read_text("utf-8-sig")

    name, text = saved("CSV")
    _, *rows = csv.reader(text.splitlines())
    assert (name, rows[0][1:3]) == ("rules.csv", ["-0.5", "95.55% to 97.75%"])
    assert [row[0] for row in rows] == [MARKUP, "'=1+1", "'-2+3", *NAMES[3:]]
    name, text = saved("SVG")
    root = ElementTree.fromstring(text)
    assert (name, root[0].get("fill")) == ("charts.svg", "#fff")
    assert set(NAMES) <= set(root.itertext())
