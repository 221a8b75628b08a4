"""polyfuse as users install it, run from a folder whose own modules have the names of ours."""

import json
import shutil
import site
import sys
import zipfile

import pytest
from running.processes import ROOT, assert_same_run, run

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


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_the_main_job_beside_a_users_own_flows_and_storage(
    origin, source, wheel, small, tmp_path
):
    environment, home = tmp_path / "environment", tmp_path / "project"
    python = environment / "bin/python"
    run("uv", "venv", "--python", sys.executable, environment)
    run(
        "uv",
        "pip",
        "install",
        "--python",
        python,
        "--no-deps",
        wheel if origin == "wheel" else f"git+file://{source}",
    )
    # The dependencies are borrowed. Their folder's .pth files, which lead to the checkout, are not read.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(
        "\n".join(site.getsitepackages())
    )
    (home / "flows").mkdir(parents=True)
    for name in ("flows/__init__.py", "storage.py", "fusion_core.py"):
        (home / name).write_text("raise SystemExit('the wrong module')")

    # As a module, the working folder comes first on the path. The script is the other way in.
    start = [python, "-m", "polyfuse.flows"] if origin == "git" else [environment / "bin/polyfuse"]
    run(*start, "evaluate", small.file, "-o", "run", *small.options, cwd=home, PYTHONPATH=None)
    assert_same_run(small.run, home / "run")
    assert json.loads((home / "run/summary.json").read_text())["rules"]["vote"]["accuracy"] > 0.6
    where = run(python, "-c", "import polyfuse.storage as s; print(s.__file__)", cwd=home, PYTHONPATH=None)
    assert where.out.startswith(str(environment))
