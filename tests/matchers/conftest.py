import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def matrices():
    """Make a probe x reference table for each matcher, given how far its mated scores stand out."""

    def make(count=60, seed=0, **strengths):
        rng, ids = np.random.default_rng(seed), [f"s{number:03}" for number in range(count)]
        return {
            name: pd.DataFrame(rng.normal(size=(count, count)) + strength * np.eye(count), ids, ids).round(6)
            for name, strength in strengths.items()
        }

    return make


@pytest.fixture
def save(tmp_path):
    """Write tables, or text, to a new folder, a file each."""

    def write(files, **options):
        folder = tmp_path / f"files{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        for name, content in files.items():
            path = folder / (name if "." in name else f"{name}.csv")
            path.write_text(content) if isinstance(content, str) else content.to_csv(path, **options)
        return folder

    return write
