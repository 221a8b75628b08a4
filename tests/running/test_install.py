"""polyfuse as users install it, run from a folder whose own modules have the names of ours."""

import shutil
import site
import sys
import zipfile

import pytest
from running.processes import ROOT, run

from polyfuse.storage.store import Store

pytestmark = pytest.mark.servers

PACKAGES = {"api": "", "fusion_core": "core/", "storage": "storage/", "flows": "flows/"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "-m", "All", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("uv", "build", "--wheel", "--python", sys.executable, "--out-dir", folder, source)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_file_under_one_name(source, wheel):
    expected = {
        f"polyfuse/{package}{path.relative_to(source / name)}"
        for name, package in PACKAGES.items()
        for path in (source / name).rglob("*")
        if path.is_file()
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


@pytest.fixture
def installed(tmp_path):
    """Install into a new environment, beside a project whose modules have our folders' names."""
    environment, project = tmp_path / "environment", tmp_path / "project"
    (project / "flows").mkdir(parents=True)
    for name in ("flows/__init__.py", "storage.py", "fusion_core.py"):
        (project / name).write_text("raise SystemExit('the wrong module')")

    def run_there(program, *arguments):
        return run(environment / "bin" / program, *arguments, cwd=project, PYTHONPATH=None).out

    def install(origin):
        run("uv", "venv", "--python", sys.executable, environment)
        run("uv", "pip", "install", "--python", environment / "bin/python", "--no-deps", origin)
        # The dependencies are borrowed. Their folder's .pth files, which lead to the checkout, are not read.
        borrowed = next(environment.glob("lib/*/site-packages")) / "borrowed.pth"
        borrowed.write_text("\n".join(site.getsitepackages()))
        where = run_there("python", "-c", "import polyfuse.storage as s; print(s.__file__)")
        assert where.startswith(str(environment))
        return run_there

    return install


def test_the_wheels_script_runs_a_job_and_draws_its_report(installed, wheel, polyfuse, released, tmp_path):
    """Of the jobs with a report, this has the fewest kernels to compile."""
    job = "identify", released / "stores/templates", released / "new/templates", "--rules", "whole-template"
    installed(wheel)("polyfuse", *job, "-o", tmp_path / "installed")
    summary = polyfuse(*job, "-o", tmp_path / "checkout").summary
    assert f"{summary['estimate']:.1%}" in (tmp_path / "installed/report.html").read_text()
    assert len({(tmp_path / run / "decisions.csv").read_text() for run in ("installed", "checkout")}) == 1


def test_an_install_from_git_runs_as_a_module(installed, source, small, tmp_path):
    """As a module, it has the working folder first on its path."""
    command = "-m", "polyfuse.flows", "ingest", "features", small.file, "-o", tmp_path / "store"
    installed(f"git+file://{source}")("python", *command)
    assert Store.open(tmp_path / "store").digest == Store.open(small.store).digest
