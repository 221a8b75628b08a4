"""The core's gallery as a fuser, and with the files that the core does without."""

import os
import threading
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Self, cast

from polyfuse.core.codes import Array
from polyfuse.core.identification import gallery
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.interfaces.model import Model
from polyfuse.core.interfaces.runner import Runner
from polyfuse.loaded import Fuser

if TYPE_CHECKING:
    from polyfuse.storage.folder import Folder

_READING = threading.Lock()


class Gallery(gallery.Gallery, Fuser):
    """Enrols templates[sample, feature], or a dict of such views by name, under their users' labels.

    `search` lists each probe's best users, and `decide` answers as `polyfuse apply` does.
    Threads may share it.
    """

    _model: EnrolledGallery
    _unread: "Folder | None" = None  # Where its templates are, until they are first needed.

    @classmethod
    def of(cls, model: Model, folder: "Folder") -> Self:
        loaded = cls.__new__(cls)
        loaded._model, loaded._unread = cast(EnrolledGallery, model), folder
        return loaded

    @property  # type: ignore[override]
    def model(self) -> EnrolledGallery:
        """The first use reads the run as it is then. What happens to the run later changes nothing here."""
        if self._unread:
            with _READING:
                if self._unread:
                    self._model, self._unread = _in_memory(self._unread), None
        return self._model

    @model.setter
    def model(self, model: EnrolledGallery) -> None:
        self._model = model

    @property
    def labels(self) -> Array:
        """The users."""
        return self._model.labels

    @property
    def classes_(self) -> Array:
        return Fuser(self._model).classes_

    def save(self, run: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run that `polyfuse apply` and `polyfuse.load` take. It holds the templates."""
        from polyfuse.flows.jobs.record import Record
        from polyfuse.flows.report.html import render_html
        from polyfuse.flows.report.pages.identify_gallery import gallery_report
        from polyfuse.storage.folder import Folder
        from polyfuse.storage.models import save_model
        from polyfuse.storage.run import write_run

        model = self.model
        unscored: dict[str, Any] = {
            "estimate": None,
            "interval": None,
            "protocol": "none",
            "rules": {},
            "tied": [],
        }
        record = Record(job="identify", parameters=asdict(model.options))
        summary, report = record.conclude(model.description() | unscored, gallery_report(model), Runner())
        with write_run(Folder.at(run), overwrite=overwrite) as written:
            save_model(model, written.fuser)
            written.publish(summary, render_html(report), templates=True)

    def __repr__(self) -> str:
        return f"<polyfuse.Gallery: {len(self.labels):,} users, by {self._model.rule_name}>"


def _in_memory(folder: "Folder") -> EnrolledGallery:
    from polyfuse.storage.models import load_model, on_one_version

    def read(*version: Any) -> EnrolledGallery:
        model = cast(EnrolledGallery, load_model(*version))
        return replace(model, shelves=[shelf.in_memory() for shelf in model.shelves])

    return on_one_version(folder, read)
