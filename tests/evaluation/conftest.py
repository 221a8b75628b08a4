import numpy as np
import pytest
from simulated import clusters, noisy_labels, write_table


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def votes_file(tmp_path, rng):
    return write_table(tmp_path / "votes.csv", *noisy_labels(rng, 800, [0.8, 0.8, 0.75, 0.75, 0.7]))


@pytest.fixture
def features_file(tmp_path, rng):
    return write_table(tmp_path / "features.csv", *clusters(rng, 600), prefix="f")


@pytest.fixture
def evaluate(polyfuse, tmp_path):
    """Evaluate with few replicates into `tmp_path / run`, and return what was printed and the summary."""

    def run(*arguments, run="run", status=0, few=True):
        few = [] if not few or {"--folds", "--replicates"} & set(arguments) else ["--replicates", 10]
        return polyfuse("evaluate", *arguments, *few, "-o", tmp_path / run, status=status)

    return run
