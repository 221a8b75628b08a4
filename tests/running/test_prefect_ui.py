"""`polyfuse serve`, used through a real browser and through the API."""

import json
import re
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import jsonschema
import pytest
from browsing import chromium
from playwright.sync_api import expect
from running.processes import LIMIT, ROOT, Process, assert_same_run, run, until, write_features

from polyfuse.flows import FLOWS
from polyfuse.flows.report.document import percent

pytestmark = pytest.mark.servers

MARKUP = "<img src=x> *b* [c](http://example.invalid)"
# What the schedule dialog sends for the untouched fields of a form that offers None, as that of 0.1 does.
DIALOG_NULLS = {
    **dict.fromkeys(["keep", "promise", "folds", "subspace", "scheduler", "workers"]),
    "reading": dict.fromkeys(["kind", "label", "id", "group", "truth", "reject_label", "encoding", "sheet"]),
}
ENDLESS = {"replicates": 5000, "members": 1000, "workers": 1}
FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


class Api(httpx.Client):
    def __init__(self, url, password):
        # A kept connection may be closed by the server just as it is used again.
        fresh = httpx.Limits(max_keepalive_connections=0)
        super().__init__(base_url=f"{url}/api", auth=tuple(password.split(":")), timeout=LIMIT, limits=fresh)

    def find(self, kind, **filters):
        return self.post(f"/{kind}/filter", json=filters).raise_for_status().json()

    def deployment(self, flow, suffix=""):
        return self.get(f"/deployments/name/{flow}/{flow}{suffix}").raise_for_status().json()

    def of_run(self, kind, flow_run):
        return self.find(kind, flow_runs={"id": {"any_": [flow_run]}})

    def run_named(self, name):
        return until(lambda: self.find("flow_runs", flow_runs={"name": {"any_": [name]}}))[0]["id"]

    def start(self, deployment, **parameters):
        started = self.post(
            f"/deployments/{deployment['id']}/create_flow_run", json={"parameters": parameters}
        )
        return started.raise_for_status().json()["id"]

    def log(self, flow_run):
        lines = self.find("logs", logs={"flow_run_id": {"any_": [flow_run]}})
        return "\n".join(line["message"] for line in lines)

    def ending(self, flow_run):
        def final_state():
            state = self.get(f"/flow_runs/{flow_run}").json()["state"]
            return state["type"] in FINAL and state

        return until(final_state)


@contextmanager
def serving(folder, *options, **environment):
    command = ("polyfuse", "serve", "--port", 0, *options)
    with Process(*command, cwd=folder, **{"PREFECT_HOME": folder / "home", **environment}) as process:
        process.until(lambda: "Ctrl-C stops" in process.out)
        yield process, re.search(r"http://\S+", process.out)[0]
        process.family()
        if process.popen.poll() is None:
            process.press_control_c()
            assert process.finish().err == ""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One for all the tests, since it takes long to start. The last test ends it."""
    folder = tmp_path_factory.mktemp("serve")
    with serving(folder) as (process, url):
        password = (folder / "home/polyfuse-password").read_text().strip()
        api = Api(url, password)
        joining = {
            "PREFECT_API_URL": f"{url}/api",
            "PREFECT_API_AUTH_STRING": password,
            "PREFECT_HOME": folder / "home",
        }
        yield SimpleNamespace(
            folder=folder, process=process, url=url, password=password, api=api, joining=joining
        )


@pytest.fixture(scope="module")
def logged_in(server):
    """A browser that has logged in. Requests to anywhere else are stopped, and fail the tests."""
    outside = []
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 1000}, reduced_motion="reduce")
        page.set_default_timeout(LIMIT * 1000 / 3)
        expect.set_options(timeout=LIMIT * 1000 / 3)
        page.route(
            re.compile(f"^(?!{server.url}/)"),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        page.goto(server.url)
        page.locator("input[type=password]").fill(server.password)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Logout")).to_be_visible()
        yield page
    assert outside == []


@pytest.fixture
def page(logged_in):
    yield logged_in
    leave(logged_in)


def leave(page):
    """An open page keeps polling and drawing, which takes the time from the runs."""
    page.goto("about:blank")


def fill_in(form, data, output, **numbers):
    form.get_by_role("button", name="Add item").first.click()
    form.get_by_role("button", name="Drag to reorder").first.locator("xpath=following::textarea[1]").fill(
        str(data)
    )
    form.get_by_role("textbox", name="output").fill(output)
    for name, value in numbers.items():
        form.get_by_role("spinbutton", name=re.compile(f"^{name}")).fill(str(value))


def send(page, button, address):
    with page.expect_response(address) as answer:
        button.click()
    assert answer.value.ok, answer.value.text()


def start_from_form(page, server, flow, name, data, rules=(), **numbers):
    page.goto(f"{server.url}/v2/deployments/deployment/{server.api.deployment(flow)['id']}/run")
    page.get_by_role("textbox", name="Run Name").fill(name)
    expect(page.get_by_text("Where the result goes")).to_be_visible()
    fill_in(page.get_by_role("tabpanel", name="Form"), data, name, **numbers)
    if rules:
        page.get_by_role("button", name="Select rules").click()
        for rule in rules:
            page.get_by_role("option", name=rule, exact=True).click()
        page.keyboard.press("Escape")
    send(page, page.get_by_role("button", name="Submit"), "**/create_flow_run")
    leave(page)
    return server.api.run_named(name)


def open_artifact(page, server, flow_run, key):
    page.goto(f"{server.url}/v2/runs/flow-run/{flow_run}?tab=Artifacts")
    page.get_by_role("heading", name=re.compile(key)).first.click()
    return page.get_by_role("tabpanel", name="Artifact", exact=True)


def test_the_server_is_on_loopback_behind_a_password_that_no_log_shows(server):
    family = server.process.family()
    listening = [link for process in family for link in process.net_connections() if link.status == "LISTEN"]
    assert {link.laddr.ip for link in listening} == {"127.0.0.1"}
    for auth in (None, ("polyfuse", "wrong")):
        assert httpx.post(f"{server.url}/api/deployments/filter", auth=auth).status_code == 401
    asked_by_a_page = server.api.post("/flows/filter", headers={"Origin": "http://example.invalid"})
    assert "access-control-allow-origin" not in asked_by_a_page.headers
    assert server.api.get("/admin/settings").json()["server"]["analytics_enabled"] is False
    assert server.password.partition(":")[2] not in server.process.out
    assert stat.S_IMODE((server.folder / "home/polyfuse-password").stat().st_mode) == 0o600


@pytest.mark.parametrize("flow", FLOWS)
def test_every_flow_has_a_form_with_descriptions(server, flow):
    deployment = server.api.deployment(flow)
    assert deployment["entrypoint"] == f"polyfuse.flows.{flow}"
    for name, field in deployment["parameter_openapi_schema"]["properties"].items():
        assert field.get("description"), name
        assert {"type", "anyOf"} & set(field), name
        assert {"type": "null"} not in field.get("anyOf", []), name
    schema = deployment["parameter_openapi_schema"]
    defaults = {name: field["default"] for name, field in schema["properties"].items() if "default" in field}
    jsonschema.validate(defaults, schema | {"required": []})


def test_a_run_from_the_form_shows_its_stages_verdict_table_and_plots(page, server, small):
    rules = ["vote", "bins", "smoothed-bins"]
    flow_run = start_from_form(
        page, server, "evaluate", "by-hand", small.store, rules, members=8, replicates=6
    )
    assert server.api.ending(flow_run)["type"] == "COMPLETED"
    assert_same_run(small.run, server.folder / "by-hand")
    summary = json.loads((server.folder / "by-hand/summary.json").read_text())
    assert summary["execution"]["flow_run_id"] == flow_run

    stages = until(lambda: server.api.of_run("task_runs", flow_run)[1:])
    page.goto(f"{server.url}/v2/runs/flow-run/{flow_run}")
    page.get_by_role("tab", name="Task Runs").click()
    expect(page.get_by_role("link", name=stages[0]["name"]).first).to_be_visible()
    page.get_by_role("tab", name="Artifacts").click()
    expect(page.get_by_role("heading", name=re.compile("^evaluate-")).first).to_have_text("evaluate-verdict")
    verdict = open_artifact(page, server, flow_run, "evaluate-verdict")
    expect(verdict.get_by_role("heading", name=summary["verdict"])).to_be_visible()
    verdict.get_by_role("link", name="Open the report").click()
    report = page.frame_locator("iframe")
    expect(report.locator("h1")).to_have_text(summary["verdict"])
    expect(report.get_by_role("button", name="Save as CSV").first).to_be_visible()
    table = next(found for found in server.api.of_run("artifacts", flow_run) if found["type"] == "table")
    row = open_artifact(page, server, flow_run, f"^{table['key']}$").get_by_role("row", name="smoothed-bins")
    expect(row).to_contain_text(percent(summary["rules"]["smoothed-bins"]["accuracy"]))
    plot = open_artifact(page, server, flow_run, "-plots$").get_by_role("img").first
    until(lambda: plot.evaluate("image => image.naturalWidth") > 100)


def test_only_a_run_s_own_report_is_given_out_and_only_for_the_password(server, tmp_path):
    flow = server.api.deployment("evaluate")["flow_id"]
    flow_run = server.api.post("/flow_runs/", json={"flow_id": flow}).json()["id"]
    address, report = f"/polyfuse/reports/{flow_run}", tmp_path / "report.html"

    def given_for(location, writer=flow_run):
        (tmp_path / "summary.json").write_text(json.dumps({"execution": {"flow_run_id": writer}}))
        server.api.patch(f"/flow_runs/{flow_run}/labels", json={"polyfuse.report": str(location)})
        answer = server.api.get(address)
        return answer.text if answer.is_success else answer.status_code

    report.write_text("findings")
    (tmp_path / "notes.html").write_text("private")
    assert given_for(report) == "findings"
    for auth in (None, ("polyfuse", "wrong")):
        refused = httpx.get(f"{server.url}/api{address}", auth=auth)
        assert (refused.status_code, "findings" in refused.text) == (401, False)
    assert given_for(report, writer="a later run") == 404
    assert given_for(tmp_path / "notes.html") == 404
    report.unlink()
    report.symlink_to(tmp_path / "notes.html")
    assert given_for(report) == 404


def test_a_typo_is_one_message(server, small):
    deployment = server.api.deployment("evaluate")
    before = set(server.process.family())
    flow_run = server.api.start(deployment, data=[str(small.file)], output="typo", label="lable")
    ending = server.api.ending(flow_run)
    assert (ending["type"], ending["message"].startswith(f"{small.file} has no column 'lable'")) == (
        "FAILED",
        True,
    )
    until(lambda: set(server.process.family()) <= before)
    log = server.api.log(flow_run)
    assert ("Traceback" in log, log.count("lable")) == (False, 1), log


def test_a_running_job_shows_progress_and_can_be_cancelled(page, server, endless):
    before = set(server.process.family())
    flow_run = start_from_form(page, server, "evaluate", "endless", endless.store, ["vote"], **ENDLESS)
    until(lambda: any(found["type"] == "progress" for found in server.api.of_run("artifacts", flow_run)))
    page.goto(f"{server.url}/v2/runs/flow-run/{flow_run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("alertdialog").get_by_role("button", name="Cancel Flow Run").click()
    assert server.api.ending(flow_run)["type"] == "CANCELLED"
    until(lambda: set(server.process.family()) <= before)
    assert not (server.folder / "endless/summary.json").exists()
    assert "Crash" not in server.api.log(flow_run)


def bring_forward(api):
    """Start the next scheduled run now."""
    upcoming = until(lambda: api.find("flow_runs", flow_runs={"state": {"type": {"any_": ["SCHEDULED"]}}}))
    following = min(upcoming, key=lambda found: found["expected_start_time"])["id"]
    api.post(f"/flow_runs/{following}/set_state", json={"state": {"type": "SCHEDULED"}, "force": True})


def test_a_schedule_keeps_the_defaults_fires_into_new_folders_and_reports_drift(
    page, server, polyfuse, tmp_path
):
    store, series = tmp_path / "store", server.folder / "nightly"
    polyfuse("ingest", "features", write_features(tmp_path / "data.csv"), "-o", store)
    deployment = server.api.deployment("evaluate")
    path = f"/deployments/{deployment['id']}"
    server.api.patch(path, json={"parameters": {"keep": 3, "subspace": 2}}).raise_for_status()
    page.goto(f"{server.url}/v2/deployments/deployment/{deployment['id']}")
    page.get_by_role("button", name="Schedule", exact=True).click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("tab", name="Cron").click()
    dialog.get_by_role("textbox", name="Value").fill("0 3 * * *")
    fill_in(dialog, store, "nightly", members=8, replicates=6)
    send(page, dialog.get_by_role("button", name="Save"), "**/schedules")
    leave(page)
    (schedule,) = until(lambda: server.api.deployment("evaluate")["schedules"])
    try:
        assert schedule["parameters"] == {
            "data": [str(store)],
            "output": "nightly",
            "members": 8,
            "replicates": 6,
        }
        nulls = {"parameters": schedule["parameters"] | DIALOG_NULLS}
        server.api.patch(f"{path}/schedules/{schedule['id']}", json=nulls).raise_for_status()
        bring_forward(server.api)
        (first,) = until(lambda: list(series.glob("*/summary.json"))[:1])
        write_features(tmp_path / "data.csv", n_rows=600, seed=1, shift=0.0)  # Noise: accuracy must fall.
        polyfuse("ingest", "features", tmp_path / "data.csv", "-o", store, "--append")
        bring_forward(server.api)

        def after_the_change():
            summaries = (json.loads(file.read_text()) for file in sorted(series.glob("*/summary.json")))
            return next(
                (found for found in summaries if not found.get("drift", {}).get("same_data", True)), None
            )

        second = until(after_the_change)
    finally:
        server.api.delete(f"{path}/schedules/{schedule['id']}").raise_for_status()
        server.api.patch(path, json={"parameters": {}}).raise_for_status()
    assert (second["parameters"]["keep"], second["parameters"]["subspace"]) == (3, 2)
    drift, earlier = second["drift"], json.loads(first.read_text())
    assert drift["estimate"]["before"] == earlier["estimate"]
    assert drift["estimate"]["change"] < -0.2
    assert drift["rules"]["vote"]["beyond_noise"]
    assert drift["redundancy"]["mean"]["change"] != 0
    polyfuse("apply", series, store, "-o", tmp_path / "latest.csv")
    polyfuse("apply", max(series.iterdir()), store, "-o", tmp_path / "named.csv")
    assert (tmp_path / "latest.csv").read_text() == (tmp_path / "named.csv").read_text()
    flow_run = second["execution"]["flow_run_id"]
    until(lambda: "evaluate-drift" in {found["key"] for found in server.api.of_run("artifacts", flow_run)})


def test_changes_that_meet_in_the_database_all_go_through(server):
    path = f"/deployments/{server.api.deployment('ingest')['id']}/schedules"

    def add_and_remove(_):
        added = server.api.post(path, json=[{"schedule": {"cron": "0 0 29 2 *"}}]).raise_for_status()
        return server.api.delete(f"{path}/{added.json()[0]['id']}").status_code

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(add_and_remove, range(24))) == {204}
    assert server.api.deployment("ingest")["schedules"] == []


def test_the_command_line_reports_to_the_server_and_names_stay_text(page, server, tmp_path):
    rows = [f"{row % 2},{row % 2},{row % 2},{row % 3 % 2}" for row in range(40)]
    (tmp_path / "outputs.csv").write_text("\n".join([f"label,{MARKUP},twin,other", *rows]))
    command = "polyfuse", "diversity", "outputs.csv", "--kind", "outputs", "-o", "run"
    run(*command, cwd=tmp_path, **server.joining)
    flow_run = json.loads((tmp_path / "run/summary.json").read_text())["execution"]["flow_run_id"]
    verdict = open_artifact(page, server, flow_run, "diversity-verdict")
    expect(verdict).to_contain_text(MARKUP.partition("//")[0])
    expect(verdict.locator("img, a, em")).to_have_text(["Open the report"])


def test_bad_input_and_a_wrong_password_each_get_one_message(server, tmp_path):
    arguments = ("polyfuse", "evaluate", "absent.csv", "-o", "run")
    with Process(*arguments, cwd=tmp_path, **server.joining) as job:
        job.fail(2, "absent.csv")
    with Process(*arguments, cwd=tmp_path, **{**server.joining, "PREFECT_API_AUTH_STRING": "a:wrong"}) as job:
        job.fail(2, "refused the password")
    assert list(tmp_path.iterdir()) == []


def test_the_work_pool_file_deploys_every_flow_and_a_worker_runs_one(server, small, tmp_path):
    settings = {**server.joining, "PREFECT_WORKER_QUERY_SECONDS": 1, "cwd": tmp_path}
    with Process(
        "prefect", "worker", "start", "--pool", "polyfuse", "--type", "process", **settings
    ) as worker:
        worker.until(lambda: server.api.find("work_pools"))
        file = ROOT / "deploy/prefect.yaml"
        run("prefect", "--no-prompt", "deploy", "--all", "--prefect-file", file, **settings)
        pool = {flow: server.api.deployment(flow, "-on-pool") for flow in FLOWS}["ingest"]
        kept, lost = (
            server.api.start(pool, kind="features", paths=[str(small.file)], output=output)
            for output in (str(tmp_path / "store"), "relative")
        )
        assert server.api.ending(kept)["type"] == "COMPLETED"
        assert "absolute path" in server.api.ending(lost)["message"]
    assert (tmp_path / "store/zarr.json").exists()


def test_serve_joins_a_server_and_keeps_the_schedules_and_defaults_that_it_finds(server):
    path = f"/deployments/{server.api.deployment('diversity')['id']}"
    yearly = {"schedule": {"cron": "0 0 29 2 *"}, "active": True}
    server.api.post(f"{path}/schedules", json=[yearly]).raise_for_status()
    server.api.patch(path, json={"parameters": {"output": "mine"}}).raise_for_status()
    joining = {name: value for name, value in server.joining.items() if name != "PREFECT_HOME"}
    with serving(server.folder, **joining) as (process, url):
        assert (url, len(process.family())) == (server.url, 1)
        deployment = server.api.deployment("diversity")
    assert deployment["parameters"] == {"output": "mine"}
    assert [(found["schedule"]["cron"], found["active"]) for found in deployment["schedules"]] == [
        ("0 0 29 2 *", True)
    ]


def test_after_a_hang_up_runs_are_crashed_and_a_restart_takes_over_what_the_release_left(server, endless):
    api, ingest = server.api, server.api.deployment("ingest")
    with Process(
        "polyfuse", "serve", "--port", server.url.rpartition(":")[2], PREFECT_HOME=server.folder
    ) as second:
        second.fail(2, "is not free")
    flow_run = api.start(api.deployment("evaluate"), data=[str(endless.store)], output="hung", **ENDLESS)
    until(lambda: any(found["type"] == "progress" for found in api.of_run("artifacts", flow_run)))
    pending = {"state": {"type": "PENDING"}}  # As a run is while its process starts.
    starting = api.post(f"/deployments/{api.deployment('demo')['id']}/create_flow_run", json=pending).json()[
        "id"
    ]
    api.delete(f"/deployments/{ingest['id']}").raise_for_status()
    released = {
        "name": "polyfuse",
        "flow_id": ingest["flow_id"],
        "parameters": {"output": "mine", "scheduler": "tcp://stuck", "reading": {"label": "y", "id": None}},
        "schedules": [{"schedule": {"cron": "0 0 29 2 *"}, "parameters": {"append": True, "workers": None}}],
    }
    api.post("/deployments/", json=released).raise_for_status()
    server.process.family()
    server.process.popen.send_signal(signal.SIGHUP)
    until(lambda: server.process.family() == [])

    settings = {"PREFECT_SERVER_API_AUTH_STRING": "me:chosen", "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": 1}
    with ExitStack() as stack:
        deaf = stack.enter_context(socket.socket())
        deaf.bind(("127.0.0.1", 0))
        scheduler = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        _, url = stack.enter_context(serving(server.folder, "--scheduler", scheduler, **settings))
        api = Api(url, "me:chosen")
        assert {api.get(f"/flow_runs/{each}").json()["state_type"] for each in (flow_run, starting)} == {
            "CRASHED"
        }
        assert "RUNNING" not in {task["state_type"] for task in api.of_run("task_runs", flow_run)}
        retry = {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}}
        api.post(f"/flow_runs/{flow_run}/set_state", json=retry).raise_for_status()
        assert scheduler in api.ending(flow_run)["message"]

        deployments = api.find("deployments")
        assert "polyfuse" not in {found["name"] for found in deployments}
        assert not any("scheduler" in found["parameters"] for found in deployments)
        ingest = api.deployment("ingest")
        assert ingest["parameters"] == {"output": "mine", "label": "y"}
        assert [(found["schedule"]["cron"], found["parameters"]) for found in ingest["schedules"]] == [
            ("0 0 29 2 *", {"append": True})
        ]
