"""`polyfuse serve`, used through a real browser and through the API."""

import json
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import jsonschema
import pytest
from playwright.sync_api import expect, sync_playwright
from running.processes import LIMIT, ROOT, Process, assert_same_run, run, until, write_features

from polyfuse.flows import FLOWS

pytestmark = pytest.mark.servers

QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
MARKUP = "<img src=x> *b* [c](http://example.invalid)"
FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


class Api(httpx.Client):
    def __init__(self, url, password):
        # A kept connection may be closed by the server just as it is used again.
        fresh = httpx.Limits(max_keepalive_connections=0)
        super().__init__(base_url=f"{url}/api", auth=tuple(password.split(":")), timeout=LIMIT, limits=fresh)

    def find(self, kind, **filters):
        return self.post(f"/{kind}/filter", json=filters).raise_for_status().json()

    def deployment(self, flow, name="polyfuse"):
        return self.get(f"/deployments/name/{flow}/{name}").raise_for_status().json()

    def of_run(self, kind, flow_run):
        return self.find(kind, flow_runs={"id": {"any_": [flow_run]}})

    def run_named(self, name):
        return until(lambda: self.find("flow_runs", flow_runs={"name": {"any_": [name]}}))[0]["id"]

    def start(self, deployment, **parameters):
        started = self.post(
            f"/deployments/{deployment['id']}/create_flow_run", json={"parameters": parameters}
        )
        return started.raise_for_status().json()["id"]

    def ending(self, flow_run):
        def final_state():
            state = self.get(f"/flow_runs/{flow_run}").json()["state"]
            return state["type"] in FINAL and state

        return until(final_state)


@contextmanager
def serving(folder, **environment):
    with Process(
        "polyfuse", "serve", "--port", 0, cwd=folder, PREFECT_HOME=folder / "home", **environment
    ) as process:
        process.until(lambda: "Ctrl-C stops" in process.out)
        yield process, re.search(r"http://\S+", process.out)[0]
        process.family()
        process.press_control_c()
        assert process.finish().err == ""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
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
def page(server):
    """A browser that has logged in. Requests to anywhere else are stopped, and fail the tests."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    outside = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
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
        browser.close()
    assert outside == []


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
        assert field.get("description") or name == "reading", name
        assert {"type", "anyOf", "$ref", "allOf"} & set(field), name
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
    verdict = open_artifact(page, server, flow_run, "evaluate-verdict")
    expect(verdict.get_by_role("heading", name=summary["verdict"])).to_be_visible()
    table = next(found for found in server.api.of_run("artifacts", flow_run) if found["type"] == "table")
    row = open_artifact(page, server, flow_run, f"^{table['key']}$").get_by_role("row", name="smoothed-bins")
    expect(row).to_contain_text(f"{summary['rules']['smoothed-bins']['accuracy']:.1%}")
    plot = open_artifact(page, server, flow_run, "-plots$").get_by_role("img").first
    until(lambda: plot.evaluate("image => image.naturalWidth") > 100)


def test_a_running_job_shows_progress_and_can_be_cancelled(page, server, endless):
    before = set(server.process.family())
    flow_run = start_from_form(
        page, server, "evaluate", "endless", endless.store, ["vote"], replicates=5000, members=1000
    )
    until(lambda: any(found["type"] == "progress" for found in server.api.of_run("artifacts", flow_run)))
    page.goto(f"{server.url}/v2/runs/flow-run/{flow_run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("alertdialog").get_by_role("button", name="Cancel Flow Run").click()
    assert server.api.ending(flow_run)["type"] == "CANCELLED"
    until(lambda: set(server.process.family()) <= before)
    assert not (server.folder / "endless/summary.json").exists()


def test_a_schedule_fires_into_new_folders_and_reports_drift(page, server, polyfuse, tmp_path):
    store, series = tmp_path / "store", server.folder / "nightly"
    polyfuse("ingest", "features", write_features(tmp_path / "data.csv"), "-o", store)
    deployment = server.api.deployment("evaluate")
    page.goto(f"{server.url}/v2/deployments/deployment/{deployment['id']}")
    page.get_by_role("button", name="Schedule", exact=True).click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("tab", name="Cron").click()
    dialog.get_by_role("textbox", name="Value").fill("* * * * *")
    fill_in(dialog, store, "nightly", members=8, replicates=6)
    send(page, dialog.get_by_role("button", name="Save"), "**/schedules")
    (schedule,) = until(lambda: server.api.deployment("evaluate")["schedules"])
    try:
        (first,) = until(lambda: list(series.glob("*/summary.json"))[:1])
        write_features(tmp_path / "data.csv", n_rows=600, seed=1, shift=0.0)  # Noise: accuracy must fall.
        polyfuse("ingest", "features", tmp_path / "data.csv", "-o", store, "--append")
        # The next one is a minute away. Bring it forward.
        upcoming = server.api.find("flow_runs", flow_runs={"state": {"type": {"any_": ["SCHEDULED"]}}})
        following = min(upcoming, key=lambda found: found["expected_start_time"])["id"]
        server.api.post(
            f"/flow_runs/{following}/set_state", json={"state": {"type": "SCHEDULED"}, "force": True}
        )

        def after_the_change():
            summaries = (json.loads(path.read_text()) for path in sorted(series.glob("*/summary.json")))
            return next(
                (found for found in summaries if not found.get("drift", {}).get("same_data", True)), None
            )

        second = until(after_the_change)
    finally:
        server.api.delete(f"/deployments/{deployment['id']}/schedules/{schedule['id']}").raise_for_status()
    drift, earlier = second["drift"], json.loads(first.read_text())
    assert drift["estimate"]["before"] == earlier["estimate"]
    assert drift["estimate"]["change"] < -0.2
    assert drift["rules"]["vote"]["beyond_noise"]
    assert drift["redundancy"]["mean"]["change"] != 0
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
    run(
        "polyfuse",
        "diversity",
        "outputs.csv",
        "--kind",
        "outputs",
        "-o",
        "run",
        cwd=tmp_path,
        **server.joining,
    )
    flow_run = json.loads((tmp_path / "run/summary.json").read_text())["execution"]["flow_run_id"]
    verdict = open_artifact(page, server, flow_run, "diversity-verdict")
    expect(verdict).to_contain_text(MARKUP.partition("//")[0])
    assert verdict.locator("img, a, em").count() == 0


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
        run(
            "prefect",
            "--no-prompt",
            "deploy",
            "--all",
            "--prefect-file",
            ROOT / "deploy/prefect.yaml",
            **settings,
        )
        pool = {flow: server.api.deployment(flow, "pool") for flow in FLOWS}["ingest"]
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


def test_serve_takes_its_password_from_the_environment_and_refuses_a_port_in_use(tmp_path):
    with serving(tmp_path, PREFECT_SERVER_API_AUTH_STRING="me:chosen") as (_, url):
        assert len(Api(url, "me:chosen").find("flows")) == len(FLOWS)
        with Process("polyfuse", "serve", "--port", url.rpartition(":")[2], PREFECT_HOME=tmp_path) as second:
            second.fail(2, "is not free")
    assert not (tmp_path / "home/polyfuse-password").exists()
