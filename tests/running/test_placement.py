import datetime
import uuid
from types import SimpleNamespace

import pytest

from polyfuse.flows.tracking.placement import place
from polyfuse.storage.folder import Folder
from polyfuse.storage.series import run_at

DUE = datetime.datetime(2027, 3, 1, 3, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
NAME = "2027-03-01T020000Z-0000ab"


def flow_run(scheduled=True):
    return SimpleNamespace(
        id=uuid.UUID(int=0xAB), auto_scheduled=scheduled, expected_start_time=DUE, work_pool_name=None
    )


@pytest.mark.parametrize(
    ("output", "options", "placed"),
    [
        ("nightly", {"overwrite": True}, f"nightly/{NAME}"),
        ("out/decisions.csv", {"run": "saved"}, f"out/{NAME}/decisions.csv"),
        ("store", {"append": False}, f"store/{NAME}"),
        ("store", {"append": True}, "store"),
    ],
)
def test_a_scheduled_run_gets_a_place_of_its_own(tmp_path, output, options, placed):
    values = {"output": str(tmp_path / output), "overwrite": False, **options}
    assert place(values, flow_run()) == ({**values, "output": str(tmp_path / placed)}, None)
    assert place(values, flow_run(scheduled=False)) == (values, None)


def test_the_run_before_is_the_latest_that_is_earlier_and_finished(tmp_path):
    finished = [
        "2027-02-01T020000Z-000001",
        "2027-02-27T020000Z-000002",
        "2027-03-02T020000Z-000004",
        "2027-02-notes",
    ]
    for name in finished:
        (tmp_path / name).mkdir()
        (tmp_path / name / "summary.json").write_text("{}")
    (tmp_path / "2027-02-28T020000Z-000003/.partial").mkdir(parents=True)
    assert place({"output": str(tmp_path)}, flow_run())[1] == str(tmp_path / finished[1])
    assert run_at(Folder.at(tmp_path)) == Folder.at(tmp_path / finished[2])
    assert run_at(Folder.at(tmp_path / finished[0])) == Folder.at(tmp_path / finished[0])
