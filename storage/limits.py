"""How large an input may be. Anything larger is refused before it is loaded."""

from dataclasses import dataclass

from polyfuse.core.errors import InputError


@dataclass(frozen=True)
class Limit:
    most: int
    what: str
    remedy: str

    def check(self, count: int, where: object) -> None:
        if count > self.most:
            raise InputError(
                f"{where} has at least {count:,} {self.what}, and the limit is {self.most:,}. {self.remedy}"
            )


SAMPLES = Limit(2**31 - 1, "samples", "Split the data.")
MEMBERS = Limit(10_000, "members", "Is the table transposed? Each row must be one sample.")
CROWD = Limit(1_000_000, "members", "Does --member name the right column?")  # In long tables of labels.
VIEWS = Limit(1_000, "views", "Each file is a view of the same samples; add samples with --append.")
IDENTITIES = Limit(10_000_000, "classes", "Does --label name the right column?")
CLASSES = Limit(30_000, "different labels", "Does a column hold ids or scores? Use --id or --ignore.")
BY_VALUES = Limit(1_000, "different values", "To give figures by it, put them into fewer groups.")
SCORES_PER_SAMPLE = Limit(2**24, "scores a sample (members x classes)", "Give labels, or fewer members.")
COLUMNS = Limit(20_000, "columns", "Each row must be one sample. Wider features can be saved as npy.")
ARRAY_COLUMNS = Limit(1_000_000, "columns", "Each row must be one sample.")
LINE_CHARACTERS = Limit(2_000_000, "characters in one line", "Is it a table?")
ROW_BYTES = Limit(8_000_000, "bytes in one row", "Is a quotation mark left open?")  # Cells may span lines.
LABEL_CHARACTERS = Limit(1_000, "characters in one label", "Is a quotation mark left open?")
WORKBOOK_BYTES = Limit(2**28, "bytes once unpacked", "Save it as CSV or Parquet, which are streamed.")
