import inspect
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import Field

import polyfuse.flows
from polyfuse.flows.cli import COMMANDS, main
from polyfuse.flows.jobs import parameters
from polyfuse.flows.jobs.options import CommaSeparated, Data, Output, Overwrite, Scheduler, Seed
from polyfuse.storage.reading import Reading

HEAVY = {"dask", "distributed", "duckdb", "numba", "numpy", "obstore", "pandas", "prefect", "pyarrow"}
HEAVY |= {"pydantic", "rich", "scipy", "sklearn", "zarr"}
READING = Reading()


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "polyfuse.flows", *map(str, arguments)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@pytest.fixture
def given(monkeypatch):
    """Put a job in `evaluate`'s place that only notes its parameters."""
    noted = {}

    def job(
        data: Data,
        output: Output,
        rules: Annotated[list[Literal["a", "b", "c"]], CommaSeparated, Field(description="50% off.")] = [],  # noqa: B006
        stratify: Annotated[bool, Field(description="By class.")] = True,
        seed: Seed = 0,
        reading: Reading = READING,
        overwrite: Overwrite = False,
        scheduler: Scheduler = None,
    ):
        noted.update(locals())

    monkeypatch.setattr(parameters, "job_named", lambda name: job)
    return noted


def test_help_imports_no_heavy_library():
    found = imported_by("--help")
    assert "argparse" in found
    assert not found & HEAVY


def test_an_untracked_run_never_imports_prefect(small, tmp_path):
    found = imported_by("evaluate", small.store, "-o", tmp_path / "run", *small.options)
    assert "distributed" in found
    assert "prefect" not in found


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_described(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert ("--track" in capsys.readouterr().out) == (command in polyfuse.flows.FLOWS)
    job = parameters.job_named(command)
    fields = {**parameters.model_of(job).model_fields, **Reading.model_fields}
    assert {name for name, field in fields.items() if not (field.description or field.exclude)} <= {"reading"}
    assert inspect.getdoc(job)


def test_options_reach_the_job_in_their_own_types(polyfuse, given):
    typed = "evaluate a.csv --seed 7 b.csv -o run --rules a,b --rules c --label -1 --no-header"
    polyfuse(*typed.split())
    assert (given["data"], given["output"], given["seed"]) == (["a.csv", "b.csv"], "run", 7)
    assert (given["rules"], given["stratify"], given["overwrite"]) == (["a", "b", "c"], True, False)
    assert given["reading"] == Reading(label="-1", header=False)
    polyfuse("evaluate", "a.csv", "-o", "run", "--no-stratify", "--overwrite")
    assert (given["rules"], given["stratify"], given["overwrite"]) == ([], False, True)


@pytest.mark.parametrize(
    ("option", "value", "told"),
    [
        ("--seed", "-1", "seed cannot be '-1'"),
        ("--seed", "1.5", "seed cannot be '1.5'"),
        ("--rules", "a,d", "rules cannot be 'd': Input should be 'a', 'b' or 'c'"),
        ("--probes", "\x1b[2J", r"probes cannot be '\x1b[2J'"),
        ("-o", "", "output cannot be ''"),
    ],
)
def test_a_wrong_value_exits_2_with_one_message(polyfuse, given, option, value, told):
    (line,) = polyfuse("evaluate", "a.csv", "-o", "run", option, value, status=2).err.splitlines()
    assert told in line
    assert not given


@pytest.mark.parametrize(
    "arguments",
    [
        ["s3://key:hunter2@bucket/store"],
        ["s3://key:hun/ter2@bucket/store"],
        ["https://bucket.example/a.csv?X-Amz-Signature=hunter2"],
        ["a.csv", "--truth", "s3://key:hunter2@bucket/truth.csv"],
        ["a.csv", "--scheduler", "tls://me:hunter2@127.0.0.1:8786"],
    ],
)
def test_credentials_in_a_uri_are_refused_and_not_repeated(polyfuse, given, arguments):
    told = polyfuse("evaluate", *arguments, "-o", "run", status=2).err
    assert "credentials" in told
    assert "ter2" not in told
    assert not given


@pytest.mark.parametrize(
    "arguments", [[], ["frobnicate"], ["evaluate", "a.csv"], ["inspect", "a", "--see", "1"]]
)
def test_a_malformed_command_exits_2(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


def test_python_callers_may_give_paths_and_single_values(given):
    model = parameters.model_of(parameters.job_named("evaluate"))
    values = parameters.validated(
        model, {"data": Path("me@home.csv"), "output": Path("run"), "rules": "a, b"}
    )
    assert (values["data"], values["output"], values["rules"]) == (["me@home.csv"], "run", ["a", "b"])


def test_a_name_that_the_terminal_cannot_show_is_spelled_out(tmp_path):
    (tmp_path / "a.csv").write_text("label,x\n猫,1\ndog,2\n", "utf-8")
    command = [sys.executable, "-m", "polyfuse.flows", "ingest", "features", "a.csv", "-o", "store"]
    settings = {**os.environ, "PYTHONIOENCODING": "ascii"}
    printed = subprocess.run(command, cwd=tmp_path, env=settings, check=True, capture_output=True).stdout
    assert "猫".encode("ascii", "backslashreplace") in printed


def test_a_lack_of_threads_is_not_taken_for_a_damaged_store(small, polyfuse, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("zarr.Array.__getitem__", refuse)
    assert "Memory ran out" in polyfuse("inspect", small.store, status=1).err


def test_a_second_demo_goes_beside_the_first(polyfuse, monkeypatch, tmp_path):
    def evaluate(data, output, **_):
        Path(output).mkdir(exist_ok=True)
        Path(output, "summary.json").touch()

    monkeypatch.setattr("polyfuse.flows.jobs.demo.evaluate", evaluate)
    monkeypatch.chdir(tmp_path)
    for options in ([], [], ["--overwrite"]):
        polyfuse("demo", *options)
    assert sorted(os.listdir()) == ["polyfuse-demo", "polyfuse-demo-2"]


def test_help_starts_with_the_usual_options_and_keeps_the_matchers_apart(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["evaluate", "--help"])
    text = capsys.readouterr().out
    assert text.startswith("usage: polyfuse evaluate DATA... -o OUTPUT [options]\n")
    order = ["Usual options:", "--truth", "--keep", "Prediction files:", "--reject-label", "Matcher scores:"]
    order += ["--failure-code", "--prior", "Where it runs:", "--scheduler", "--track"]
    assert sorted(order, key=lambda words: text.index(f"\n  {words}" if words[0] == "-" else words)) == order
