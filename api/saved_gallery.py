"""The core's gallery as a fuser, and with the files that the core does without."""

import os
from dataclasses import asdict
from typing import Any, Self

from polyfuse.core.identification import gallery
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.interfaces.model import Model
from polyfuse.core.interfaces.runner import Runner
from polyfuse.loaded import Fuser


class Gallery(gallery.Gallery, Fuser):
    """Enrols templates[sample, feature], or a dict of such views by name, under their users' labels.

    `search` lists each probe's best users, and `decide` answers as `polyfuse apply` does.
    Threads may share it.
    """

    model: EnrolledGallery

    @classmethod
    def of(cls, model: Model) -> Self:
        loaded = cls.__new__(cls)
        Fuser.__init__(loaded, model)
        return loaded

    def save(self, run: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run that `polyfuse apply` and `polyfuse.load` take. It holds the templates."""
        from polyfuse.flows.jobs.record import Record
        from polyfuse.flows.report.html import render_html
        from polyfuse.flows.report.pages.identify_page import gallery_report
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
        return f"<polyfuse.Gallery: {len(self.labels):,} users, by {self.model.rule_name}>"
