"""Runs each page's examples in order, in an empty folder, and the examples in the docstrings."""

import doctest
import pkgutil
import re
import shlex
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from polyfuse.core.rules import RULES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [
    module.name
    for package in ("polyfuse", "polyfuse.core", "polyfuse.storage", "polyfuse.flows")
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text()
]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture
def own_rules():
    """An example may register a rule."""
    registered = dict(RULES)
    yield
    RULES.clear()
    RULES.update(registered)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, polyfuse, own_rules):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "polyfuse":
                polyfuse(*arguments)
            else:
                subprocess.run(["bash", "-euc", line], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_every_rule_is_in_the_manual():
    assert [name for name in RULES if f"`{name}`" not in (ROOT / "docs/methods.md").read_text()] == []


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    failed, attempted = doctest.testmod(import_module(name))
    assert (failed, attempted > 0) == (0, True)
