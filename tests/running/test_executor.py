import operator
import time

import pytest
from running.processes import until

from polyfuse.core.errors import InputError, RunError
from polyfuse.core.reduction import fold, slices
from polyfuse.flows.cluster.connecting import connect
from polyfuse.flows.cluster.workers import run_task, software
from polyfuse.flows.report.observer import Observer, observed_by

pytestmark = pytest.mark.dask


@pytest.fixture(scope="module")
def executor():
    with connect(workers=2) as connected:
        yield connected


@pytest.mark.parametrize("n_blocks", [1, 2, 5, 17])
def test_tasks_merge_in_the_tree_that_one_thread_builds(executor, n_blocks):
    def bracket(left, right):
        return f"({left} {right})"

    blocks = range(n_blocks)
    in_parts = executor.reduce(str, bracket, [blocks[part] for part in slices(n_blocks, 2)])
    merged = executor.merge(bracket, [executor.submit(str, block) for block in blocks])
    assert executor.gather([in_parts, merged]) == [fold(str, bracket, blocks)] * 2


def test_map_keeps_order_and_runs_only_a_little_ahead(executor):
    def slow_start(item):
        time.sleep(0.3 if item == 0 else 0)
        return item * item

    before = executor.n_tasks
    results = executor.map(slow_start, range(40))
    assert next(results) == 0
    assert executor.n_tasks - before <= 5
    assert list(results) == [item * item for item in range(1, 40)]


def test_stream_gives_every_result_with_its_position(executor):
    pending = (executor.submit(operator.neg, item) for item in range(9))
    assert dict(executor.stream(pending, total=9, window=2)) == {item: -item for item in range(9)}


def test_nothing_to_do_is_no_error(executor):
    assert executor.gather([]) == list(executor.map(abs, [])) == []


def test_a_call_repeated_after_its_file_changed_sees_the_change(executor, tmp_path):
    path = tmp_path / "value"
    path.write_text("old")
    first = executor.submit(path.read_text)
    assert executor.gather([first]) == ["old"]
    path.write_text("new")
    assert executor.gather([executor.submit(path.read_text)]) == ["new"]


def test_progress_counts_the_tasks_behind_a_merge(executor):
    class Steps(Observer):
        seen = []  # noqa: RUF012

        def progress(self, done, total):
            self.seen.append((done, total))

    with observed_by(Steps()):
        executor.result(executor.reduce(time.sleep, lambda *_: None, [[0.2]] * 8))
    assert any(0 < done < total for done, total in Steps.seen)
    assert Steps.seen[-1][0] == Steps.seen[-1][1]


def test_merges_run_before_further_counts_so_that_states_do_not_pile_up(tmp_path):
    def note(word, *_):
        with (tmp_path / "order").open("a") as order:
            order.write(word)

    def hold():
        while not (tmp_path / "go").exists():
            time.sleep(0.01)

    with connect(workers=1) as single:
        blocker = single.submit(hold)
        root = single.merge(lambda *_: note("m"), [single.submit(note, "c") for _ in range(32)])
        scheduler = blocker.client.cluster.scheduler
        until(lambda: len(scheduler.tasks) == single.n_tasks)
        (tmp_path / "go").touch()
        single.gather([blocker, root])
    order = (tmp_path / "order").read_text()
    assert order.index("m") < 16, order


def test_a_tasks_input_error_arrives_as_itself(executor):
    def refuse(_):
        raise InputError("row 7 is wrong")

    with pytest.raises(InputError, match=r"^row 7 is wrong$"):
        executor.result(executor.reduce(refuse, operator.add, [[0], [1], [2]]))


def test_a_full_disk_on_a_worker_is_explained(executor):
    def write():
        raise OSError(28, "No space left on device")

    with pytest.raises(RunError, match="disk is full"):
        executor.gather([executor.submit(write)])


def test_every_task_refuses_other_code():
    with pytest.raises(RunError, match=r"other code: numba \S+ in place of 0\.1"):
        run_task({**software(), "numba": "0.1"}, abs, -1)
