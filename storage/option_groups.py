"""The headings under which `--help` and the forms list options."""

from enum import Enum


class Group(Enum):
    """In the order shown. An option names its group in its `Annotated`, beside its description."""

    USUAL = "Usual options"
    COLUMNS = "Columns of your files"  # Where an option of `Reading` goes if it names no group.
    OUTPUTS = "Prediction files"
    METHOD = "Method"  # Where any other option goes if it names no group.
    FEATURES = "Feature tables"
    SCORES = "Matcher scores"
    IMAGES = "Images"
    FILES = "How a file is written"
    RUNNING = "Where it runs"
