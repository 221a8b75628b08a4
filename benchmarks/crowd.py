"""Few or no true labels: accuracy on public data, speed beside crowd-kit, and a large crowd on small workers.

python benchmarks/crowd.py [accuracy] [speed] [scale]

POLYFUSE_DATA holds the data. crowd-kit may live in another environment, whose Python CROWD_KIT then names.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HEADER, row, seconds, small_workers, usage

import polyfuse
from polyfuse.core.crowd.answers import Answers
from polyfuse.core.crowd.consensus import Consensus
from polyfuse.core.interfaces.runner import Runner

DRAWS = 10
PEER = """
import json, sys, time
import pandas as pd
from crowdkit.aggregation import DawidSkene
answers, start = pd.read_csv(sys.argv[1]), time.process_time()
labels = DawidSkene(**json.loads(sys.argv[2])).fit_predict(answers)
print(time.process_time() - start)
labels.rename("label").to_csv(sys.argv[1])
"""


def crowd_kit(answers, **options):
    """Return its CPU seconds on one thread, and its labels by task."""
    with tempfile.TemporaryDirectory() as folder:
        answers.to_csv(path := Path(folder) / "answers.csv", index=False)
        command = [os.environ.get("CROWD_KIT", sys.executable), "-c", PEER, path, json.dumps(options)]
        done = subprocess.run(
            command, check=True, stdout=subprocess.PIPE, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        return float(done.stdout), pd.read_csv(path, index_col=0).label


def public(name):
    """Return a table of labels alone, and the truth by id."""
    folder = Path(os.environ["POLYFUSE_DATA"]) / name
    if name.startswith("crowd"):
        return pd.read_csv(folder / "answers.csv"), pd.read_csv(folder / "truth.csv", index_col=0).label
    if name.startswith("judges"):
        table = pd.read_csv(f"{folder}.csv")
        return table.drop(columns="label"), table.set_index("id").label

    def both_halves(pattern):
        return pd.concat(pd.read_csv(path, index_col=0).label for path in sorted(folder.glob(pattern)))

    table = pd.DataFrame(
        {path.stem: both_halves(f"*/{path.name}") for path in sorted(folder.glob("fit/*.csv"))}
    )
    return table.reset_index(), both_halves("*-truth.csv")


def share_right(fuser, answers, truth):
    """A tie counts as an error."""
    found = fuser.decide(answers)
    return 100 * (pd.Series(found.label, found.id)[truth.index] == truth).mean()


def accuracy():
    print("| % right | `vote` | `dawid-skene` | crowd-kit | Recommended, with labels | Interval covers |")
    print("|---|---|---|---|---|---|")
    for name in ("judges/llmbar", "crowd/product", "crowd/duck", "apis/ferplus", "apis/rafdb", "apis/yelp"):
        answers, truth = public(name)
        unaided = [
            share_right(polyfuse.evaluate(answers, rules=rule).fuser, answers, truth)
            for rule in ("vote", "dawid-skene")
        ]
        peer = f"{100 * (crowd_kit(answers)[1][truth.index] == truth).mean():.2f}" if "crowd" in name else ""
        reached, covered = [], 0
        for seed in range(DRAWS):
            given = truth.sample(30 if "duck" in name else 100, random_state=seed)
            result = polyfuse.evaluate(answers, given.reset_index())
            reached.append(share_right(result.fuser, answers, truth.drop(given.index)))
            low, high = result.summary["interval"]
            covered += low <= reached[-1] / 100 <= high
            print(name, result.summary["recommended"], f"{reached[-1]:.1f}", file=sys.stderr)
        figures = (
            f"{unaided[0]:.1f} | {unaided[1]:.2f} | {peer} | {np.mean(reached):.1f} | {covered} of {DRAWS}"
        )
        print(f"| {name} | {figures} |", flush=True)


def simulated(n_answers, n_workers, n_classes=5, per_task=5):
    """Return the answers in random order, and the truth by task."""
    rng, n_tasks = np.random.default_rng(0), n_answers // per_task
    truth, skill = rng.integers(n_classes, size=n_tasks), rng.uniform(0.4, 0.95, n_workers)
    workers = rng.integers(1, n_workers // per_task, (n_tasks, per_task)).cumsum(1)
    workers = ((workers + rng.integers(n_workers, size=(n_tasks, 1))) % n_workers).ravel()
    tasks = np.repeat(np.arange(n_tasks), per_task)
    wrong = (rng.random(n_answers) > skill[workers]) * rng.integers(1, n_classes, n_answers)
    answers = pd.DataFrame({"task": tasks, "worker": workers, "label": (truth[tasks] + wrong) % n_classes})
    return answers.sample(frac=1, random_state=0), pd.Series(truth, name="label").rename_axis("task")


def speed():
    table, truth = simulated(1_000_000, 2000)

    def twenty_rounds():
        from scipy.sparse import csr_array

        (tasks, ids), (workers, names) = table.task.factorize(), table.worker.factorize()
        by_task = csr_array((table.label.to_numpy(np.int32), (tasks, workers)))
        answers = Answers(by_task.indptr.astype(np.int64), by_task.indices.astype(np.int32), by_task.data)
        found = Consensus.learn(Runner(), lambda own: own, [[answers]], (len(names), 5, 5), 20, 0)
        return pd.Series(found.probabilities(answers).argmax(1), ids).sort_index()

    ours, labels = seconds(twenty_rounds)
    whole, _ = seconds(lambda: polyfuse.evaluate(table))
    theirs, peer = crowd_kit(table, n_iter=20, tol=-1e9)
    print(HEADER)
    row("Dawid-Skene, 1M answers, 2,000 workers, 5 classes, 20 rounds", ours, "crowd-kit", theirs, 30)
    print(f"`polyfuse.evaluate`, which reads and checks the table and runs until settled: {whole:.2f} s")
    print(f"Right: {(labels == truth).mean():.2%}, and crowd-kit {(peer.sort_index() == truth).mean():.2%}")


def scale():
    with tempfile.TemporaryDirectory() as name:
        folder, (answers, truth) = Path(name), simulated(10_000_000, 100_000)
        answers.to_csv(folder / "answers.csv", index=False)
        truth.sample(1000, random_state=0).to_csv(folder / "truth.csv")
        del answers
        for options in ([], ["--truth", str(folder / "truth.csv")]):
            subprocess.run([sys.executable, __file__, "evaluate", name, *options], check=True)
            fused = pd.read_csv(folder / "run/labels.csv", index_col=0).label
            print(f"{(fused[truth.index] == truth).mean():.2%} of the fused labels are right")


def evaluate(folder, *options):
    """A process of its own, so that its peak memory is that of the job."""
    from polyfuse.flows.jobs.evaluate import evaluate as job
    from polyfuse.storage.reading import Reading

    reading, start = Reading(truth=options[1] if options else None), time.perf_counter()
    with small_workers() as client:
        summary = job(
            [f"{folder}/answers.csv"], f"{folder}/run", reading=reading, scheduler=client, overwrite=True
        )
        workers = list(client.run(usage).values())
    print(summary["verdict"], f"{time.perf_counter() - start:.0f} s")
    print("CPU seconds and peak MB of the job, then of each worker:", np.round([usage(), *workers]).tolist())


if __name__ == "__main__":
    if sys.argv[1:2] == ["evaluate"]:
        evaluate(*sys.argv[2:])
    else:
        for part in (accuracy, speed, scale):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part()
