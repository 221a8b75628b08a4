"""How to read plain files: the options that every command which takes them shares."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, InstanceOf
from pydantic.json_schema import SkipJsonSchema

from polyfuse.storage.in_memory import InMemory
from polyfuse.storage.option_groups import Group

Kind = Literal["features", "outputs", "scores", "iris", "face", "palm"]
_T = TypeVar("_T")
_Remembered = Annotated[_T, SkipJsonSchema(), Field(exclude=True)]  # Neither in a form nor in its values.


class Reading(BaseModel):
    """How to read plain files. A store needs none of this."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    kind: Annotated[
        Kind | None,
        Field(description="What plain files hold (default: what their columns show)."),
        Group.USUAL,
    ] = None
    label: Annotated[
        str | None,
        Field(description="The true class's column: a name, or a position from 0 (-1 is the last)."),
        Group.USUAL,
    ] = None
    id: Annotated[str | None, Field(description="The column that names each sample.")] = None
    group: Annotated[str | None, Field(description="The column of subjects, each held out whole.")] = None
    time: Annotated[
        str | None, Field(description="The column of times: fit on the past, and score what follows.")
    ] = None
    member: Annotated[
        str | None,
        Field(description="In a long table, the column that names each row's member."),
        Group.OUTPUTS,
    ] = None
    truth: Annotated[
        str | SkipJsonSchema[InstanceOf[InMemory]] | None,
        Field(description="A file with the truth."),
        Group.USUAL,
    ] = None
    by: Annotated[str | None, Field(description="A column to give figures for each value of.")] = None
    subjects: Annotated[
        str | SkipJsonSchema[InstanceOf[InMemory]] | None,
        Field(description="A table with a row a subject, which holds the column named as by."),
        Group.SCORES,
    ] = None
    ignore: Annotated[list[str], Field(description="A column to leave out.")] = []
    reject_label: Annotated[
        str | None, Field(description="The output that means rejection."), Group.OUTPUTS
    ] = None
    positive: Annotated[
        str | None,
        Field(description="Of two classes, the one whose probability the members give."),
        Group.OUTPUTS,
    ] = None
    distance: Annotated[
        list[str], Field(description="Members whose scores are distances."), Group.SCORES
    ] = []
    matcher: Annotated[
        list[str],
        Field(description="A matcher's column, in a table of comparisons without labels or pairs."),
        Group.SCORES,
    ] = []
    quality: Annotated[
        list[str],
        Field(description="A column or file that measures quality: it steers the matchers' fusion."),
        Group.SCORES,
    ] = []
    subject_pattern: Annotated[
        str | None,
        Field(description="A regular expression that finds the subject in the id of a probe or reference."),
        Group.SCORES,
    ] = None
    probes: Annotated[
        Literal["rows", "columns", "first", "second"] | None,
        Field(description="The probes: a matrix's rows (default) or columns; a list's first or second ids."),
        Group.SCORES,
    ] = None
    failure_code: Annotated[
        list[float], Field(description="A score that means the matcher failed."), Group.SCORES
    ] = []
    header: Annotated[bool, Field(description="Whether the first row names the columns."), Group.FILES] = True
    delimiter: Annotated[
        str | None, Field(description="What separates columns: one character, 'tab' or 'space'."), Group.FILES
    ] = None
    decimal: Annotated[Literal[".", ","] | None, Field(description="The decimal mark."), Group.FILES] = None
    skip_rows: Annotated[
        int | None, Field(ge=0, le=10_000, description="Rows above the table."), Group.FILES
    ] = None
    encoding: Annotated[
        str | None, Field(description="The encoding of text that is not Unicode."), Group.FILES
    ] = None
    sheet: Annotated[
        str | None, Field(description="The sheet of a workbook that holds the table."), Group.FILES
    ] = None
    # What earlier files showed, which new ones may lack. These are no options.
    classes: _Remembered[list[str]] = []  # Of outputs.
    roles: _Remembered[dict[str, str]] = {}  # By the name of a column that an option named.
    binary: _Remembered[bool] = False  # Every member gave one probability.
    trials: _Remembered[bool] = False  # Comparisons were separate trials, however many pairs they cover.
    may_lack_views: _Remembered[bool] = False  # As a gallery's probes may.
    remembered: _Remembered[list[str]] = []  # The fields that earlier files set, and not the user.

    def after(self, habits: dict[str, Any]) -> "Reading":
        """Return these options, and for those that are not set, how earlier files were read."""
        given = self.model_dump(exclude_defaults=True, exclude={"truth", "subjects"})
        return Reading(
            **habits | given,
            truth=self.truth,
            subjects=self.subjects,
            remembered=sorted(habits.keys() - given),
        )
