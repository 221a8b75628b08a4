"""However a table was saved, it gives the clean file's store, or a message that names the cause."""

import csv
import gzip
import io
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from twins.ingest import decoded

from polyfuse.storage.formats.dialect import database

FEATURES = "id,label,a,b\n007,1,0.5,-2\n7,2,1.25,300\nx,1,-1e-05,4.5\n08,10,2,0\n"
WIDE = "id,label,svm,tree\n007,1,1,2\n7,2,2,\nx,1,10,1\n08,10,10,10\n"
TRUTH = "id,label\n007,1\n7,2\nx,1\n08,10\n"
SCORES = "id,1,2,10\nx,0.5,0.25,0.25\n7,0,1,0\n08,0.125,,0.75\n007,0.5,0.5,0\n"


def rows_of(text):
    return [line.split(",") for line in text.splitlines()]


def european(text):
    return text.replace(",", ";").replace(".", ",")


def quoted(text, delimiter=","):
    written = io.StringIO()
    rows = [[cell.replace(".", ",") for cell in row] for row in rows_of(text)]
    csv.writer(written, quoting=csv.QUOTE_ALL, delimiter=delimiter).writerows(rows)
    return written.getvalue()


def workbook(text, above=(), sheets=()):
    def save(path):
        book = openpyxl.Workbook()
        header, *rows = rows_of(text)
        for row in [*above, header, *([row[0], *(float(c) if c else None for c in row[1:])] for row in rows)]:
            book.active.append(row)
        for name in sheets:
            sheet = book.create_sheet(name)
            for _ in range(3):
                sheet.append(name.split())
        book.save(path)

    return save


def typed(text):
    return pd.read_csv(io.StringIO(text), dtype={"id": str})


def commas(text):
    return "," * (len(rows_of(text)[0]) - 1)


SAVED = {
    "decimal commas": european,
    "quoted decimal commas": quoted,
    "quoted with semicolons": lambda text: quoted(text, ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "tabs and decimal commas": lambda text: european(text).replace(";", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "blanks after commas": lambda text: text.replace(",", ", "),
    "byte order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR CRLF": lambda text: text.replace("\n", "\r\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "no last line end": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n  \n"),
    "rows of commas": lambda text: text.replace("\n", f"\n{commas(text)}\n"),
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "title": lambda text: "Results of run 3\n\n" + text,
    "padded title": lambda text: f"Results{commas(text)}\n{commas(text)}\n{text}",
    "title with a comma": lambda text: "Results, run 3\n" + european(text),
    "comments": lambda text: "# made by a script\n# on Monday\n" + text,
    "NumPy's header": lambda text: "# " + text,
    "Excel's hint": lambda text: "sep=;\n" + european(text),
    "upper case": lambda text: text.replace("id", "ID").replace("label", "Label"),
    "pandas index": lambda text: "".join(f"{n - 1 if n else ''},{r}\n" for n, r in enumerate(text.split())),
    "R's row names": lambda text: "".join(
        f"{n},{r}\n" if n else f"{r}\n" for n, r in enumerate(text.split())
    ),
    "whole floats": lambda text: text.replace(",1,", ",1.0,").replace(",10\n", ",1.000e+01\n"),
}
FORMATS = {
    **{name: (".csv", change) for name, change in SAVED.items()},
    "gzip": (".csv.gz", lambda text: gzip.compress(european(text).encode())),
    "Unicode text": (".txt", lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16")),
    "feather": (".feather", lambda text: typed(text).to_feather),
    "JSON Lines": (".jsonl", lambda text: typed(text).to_json(orient="records", lines=True)),
    "xlsx": (".xlsx", workbook),
    "xlsx with a title": (".xlsx", lambda text: workbook(text, above=[["Results"], []])),
    "parquet": (".parquet", lambda text: typed(text).to_parquet),
}


@pytest.fixture(scope="module")
def clean(read):
    return [
        read("features", FEATURES).digest,
        read("outputs", WIDE).digest,
        read("outputs", SCORES, truth=TRUTH).digest,
    ]


def test_the_clean_files_are_read_as_written(read):
    features, outputs = read("features", FEATURES), read("outputs", WIDE)
    assert features.read("features_0").tolist() == [[0.5, -2], [1.25, 300], [-1e-5, 4.5], [2, 0]]
    assert features.read("feature_0").tolist() == ["a", "b"]
    assert features.ids().tolist() == ["007", "7", "x", "08"]
    assert features.read("class").tolist() == [1, 2, 10]
    assert decoded(features, "truth") == [1, 2, 1, 10]
    assert decoded(outputs, "labels") == [[1, 2], [2, None], [10, 1], [10, 10]]


@pytest.mark.parametrize("saved", FORMATS)
def test_a_saved_copy_gives_the_same_store(read, clean, saved):
    suffix, change = FORMATS[saved]
    truth = {"truth" + suffix: change(TRUTH)}
    assert [
        read("features", {"table" + suffix: change(FEATURES)}).digest,
        read("outputs", {"table" + suffix: change(WIDE)}).digest,
        read("outputs", {"table" + suffix: change(SCORES), **truth}).digest,
    ] == clean


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (FEATURES.replace(",", " "), {}),
        (FEATURES.replace(",", "   ").replace("\n", " \n  "), {}),
        (european(FEATURES).replace(";", " "), {"delimiter": "space"}),
        (FEATURES.replace(",", ":"), {"delimiter": ":"}),
        (FEATURES.encode("utf-16"), {"encoding": "utf-16"}),
        ("a,b,c,d\n1,2,3,4\n" + FEATURES, {"skip_rows": 2}),
        (FEATURES.replace("id,label", "name,y"), {"id": "NAME", "label": "1"}),
    ],
)
def test_options_settle_the_rest(read, clean, content, options):
    assert read("features", content, **options).digest == clean[0]


def test_a_workbook_with_several_sheets_needs_one_named(read, refused, clean):
    assert read("features", {"table.xlsx": workbook(FEATURES, sheets=["Notes"])}).digest == clean[0]
    files = {"table.xlsx": workbook(FEATURES, sheets=["Other table"])}
    refused("--sheet", "features", files)
    assert read("features", files, sheet="Sheet").digest == clean[0]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,5;2,5 / 3,5;4,5", {"header": False}, [[1.5, 2.5], [3.5, 4.5]]),
        ("x / 0,5 / 1,5", {"decimal": ","}, [[0.5], [1.5]]),
        ("a;b / 1,234;5 / 2,345;6", {"decimal": ","}, [[1.234, 5], [2.345, 6]]),
        ("Run 3;; / 1,5;2;3 / 4;5,5;6", {"header": False}, [[1.5, 2, 3], [4, 5.5, 6]]),
        ("Run 3, Monday / a;b;c / 1,5;2,5;0 / 3,5;4,5;7", {}, [[1.5, 2.5, 0], [3.5, 4.5, 7]]),
        ("a,b / 82.48%,1 / 7%,2", {}, [[0.8248, 1], [0.07, 2]]),
        ("a;b / 82,48 %;1 / 7\xa0%;2", {}, [[0.8248, 1], [0.07, 2]]),
        ("0,1 / 5,6", {}, [[5, 6]]),
        ("a,b / True,1 / FALSE,2", {}, [[1, 1], [0, 2]]),
    ],
)
def test_numbers(read, content, options, expected):
    assert read("features", content, **options).read("features_0").tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b / 1,234;5 / 2,345;6", "'1,234' in column 'a', row 1 .*--decimal"),
        ("a;b / 1,5;5 / 2.345;6", "'1,5' in column 'a', row 1 .*--decimal"),
        pytest.param(
            "a;b / " + "1,5;5 / " * 200 + "2.345;6", "'2.345' .* row 201 .*--decimal", id="late point"
        ),
        ("id,a / x;1,5 / y;2,5", "either ';' or ','.*--delimiter"),
        ("a;b,c / x;1.5,2 / y;2.5,3", "either .*--delimiter"),
        pytest.param("é,b\n".encode() + b"1,2\n" * 200_000 + b"\xe9,2\n", "--encoding", id="two encodings"),
        ("x / 0,5 / 1,5", "--decimal"),
        ("1.5,2.5,a / 3.5,4.5,b", "--no-header"),
        ("p,q,r,s / " + FEATURES, "--skip-rows"),
        (FEATURES + "9,1,2", "line 6: there are fewer cells"),
        (FEATURES + "9,1,2,3,4", "line 6: there are more cells"),
        (FEATURES + '"9,1,2,3\n10,1,2,3', "quotation mark"),
        (FEATURES + "Total,,3.75,302.5", "totals"),
        ("label,Label,LABEL,a,id,id / 1,1,1,1,1,2", "several columns named 'id'"),
        (FEATURES.replace("x", "кошка").encode("cp1251"), "--encoding"),
        (FEATURES + "Total,14,3.75,302.5", "totals"),
        ("a,b / 1_2,3", "'1_2' in column 'a'"),
        ("a,b,\n" + "1,2,\n" * 200 + "1,2,3", "column 2 has no name"),
        ("", "no rows"),
        ("id,label,a", "no rows"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(refused, content, message):
    refused(message, "features", content)


def test_without_a_header_a_padded_title_could_be_a_sample(read, refused):
    content, options = "w,, / x,a,b / y,b,b", {"header": False, "id": "0"}
    refused("title or a sample.*--skip-rows", "outputs", content, **options)
    assert read("outputs", content, skip_rows=0, **options).ids().tolist() == ["w", "x", "y"]


@pytest.mark.parametrize("title", ["Results,", "sep=,"])
def test_a_padded_title_above_two_columns_is_skipped(read, title):
    assert read("features", f"{title} / id,a / x,1.5").read("features_0").tolist() == [[1.5]]


def test_a_line_of_spaces_stays_in_a_quoted_cell(read):
    assert read("features", 'id,a\n"x\n \ny",1\n  \nz,2').ids().tolist() == ["x\n \ny", "z"]


def test_very_long_lines_are_read(read):
    values = np.full((2, 8000), 0.1234567890123456)
    store = read("features", {"a.csv": lambda path: np.savetxt(path, values, delimiter=",")}, header=False)
    assert np.array_equal(store.read("features_0"), values)


@pytest.mark.parametrize(
    "name", ["a.csv.gz", "a.xlsx", "a.parquet", "a.npy", "a.npz", "a.feather", "a.jsonl"]
)
@pytest.mark.parametrize(
    "content", [b"", b"PK\x03\x04 junk", gzip.compress(FEATURES.encode() * 9, mtime=0)[:-20]]
)
def test_a_damaged_file_is_named(refused, name, content):
    refused(name, "features", {name: content})


@pytest.mark.parametrize(
    ("above", "skip_rows"),
    [("", None), ('"Run\n3"\n\n', None), ('"Run\n3",x\n\n', 2), ('5" screens\n', None), ('x,"a\n\nb"\n', 1)],
)
@pytest.mark.parametrize("end", ["", "  \n"])
def test_a_line_break_above_the_data_costs_no_row(read, above, skip_rows, end):
    store = read("features", f'{above}id,"a\nb",c\nx,1,2\ny,3,4\nz,5,6\n{end}', skip_rows=skip_rows)
    assert store.ids().tolist() == ["x", "y", "z"]


@pytest.mark.parametrize("oddity", ["1\n  ", "1\r", "True"])
def test_a_late_oddity_neither_repeats_nor_drops_a_row(read, monkeypatch, oddity):
    monkeypatch.setattr("polyfuse.storage.formats.tables._BLOCK_CELLS", 2**15)
    values = np.arange(300_000) % 1000 / 8
    lines = [f"{value},1" for value in values]
    lines[-5] = f"{values[-5]},{oddity}"
    assert np.array_equal(read("features", "a,b\n" + "\n".join(lines)).read("features_0")[:, 0], values)


@pytest.mark.parametrize("name", ["a[1].csv", "a*.csv", "it's.csv", "a\\[1].csv", "b=2/a.csv", "a?.csv"])
def test_a_path_is_neither_a_pattern_nor_sql(read, name):
    def save(path):
        path.write_text('"x\'); --","""y"""\n1,2\n')
        (path.parent / "a1.csv").write_text("x,y\n3,4\n")

    store = read("features", {name: save})
    assert store.read("features_0").tolist() == [[1, 2]]
    assert store.read("feature_0").tolist() == ["x'); --", '"y"']


def test_duckdb_may_not_fetch_extensions():
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert database().sql(query).fetchall() == [("false",), ("false",)]


def test_reading_imports_no_slow_library(tmp_path):
    (tmp_path / "a.csv").write_text(SCORES)
    (tmp_path / "truth.csv").write_text(TRUTH)
    script = (
        "import sys; from polyfuse.flows.jobs.ingest import ingest; ingest('outputs', ['.'], 'store');"
        "print({'pandas', 'numba', 'distributed'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert printed.stdout == "set()\n", printed.stderr


words = st.text('abé ,;\t|"\n=#', max_size=6).map(lambda middle: f"w{middle}w")
finite = st.floats(-1e20, 1e20)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(
        st.tuples(words, words, finite, finite), min_size=1, max_size=25, unique_by=lambda row: row[0]
    ),
    delimiter=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_that_csv_writes_comes_back(read, tiny_blocks, rows, delimiter, line_end, quoting):
    written = io.StringIO()
    writer = csv.writer(written, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
    writer.writerows([("id", "label", "a", "b"), *rows])
    store = read("features", written.getvalue().encode())
    found = zip(store.ids().tolist(), decoded(store, "truth"), *store.read("features_0").T, strict=True)
    assert list(found) == rows
