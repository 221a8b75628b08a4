"""What a gallery holds, and exactly how it decides."""

from polyfuse.core.errors import counted
from polyfuse.core.identification.enrolled import EnrolledGallery
from polyfuse.core.identification.robust import RobustMatcher
from polyfuse.core.identification.search_rules import SEARCH_RULES
from polyfuse.core.identification.space import Space
from polyfuse.core.identification.strangers import DEPTH
from polyfuse.flows.report.document import Block, Report, ReportTable, Section, percent


def gallery_report(gallery: EnrolledGallery) -> Report:
    """For a gallery that has met no probes."""
    verdict = f"The gallery holds {size_of(gallery)}, and is searched by {gallery.rule_name}."
    return Report("Gallery", verdict, warnings=gate_warnings(gallery), sections=[saved_section(gallery)])


def size_of(gallery: EnrolledGallery) -> str:
    return f"{counted(gallery.size['users'], 'user')} ({counted(gallery.size['templates'], 'template')})"


def gate_warnings(gallery: EnrolledGallery) -> list[str]:
    if gallery.gate.fpir is not None:
        return []
    effect = "It names nobody" if gallery.gate.threshold >= 1 else "Its threshold is a cautious guess at 1%"
    return [
        f"The gallery has too few distinct users to say how often a stranger is named. {effect}. "
        "If no probe can be a stranger, an `fpir` of 1 names them all."
    ]


def saved_section(gallery: EnrolledGallery) -> Section:
    rule, gate, matcher = gallery.rule_name, gallery.gate, gallery.matcher
    blocks: list[Block] = [f"The run holds {size_of(gallery)}, and scores them by {rule}."]
    if isinstance(matcher, RobustMatcher):
        rows = [
            [view.name, f"{view.width:,}", f"{weight:.3g}", _steps(space) if space else _CODED]
            for view, space, weight in zip(matcher.views, matcher.spaces, matcher.weights, strict=True)
        ]
        blocks += [
            "A user's score is minus the weighted sum of the views' distances to their nearest template."
            + (
                " Only users who pass calibrated cut-offs are scored."
                if rule == "calibrated-survivors"
                else ""
            ),
            ReportTable(["View", "Values", "Weight", "Distance"], rows),
        ]
    else:
        options, sentence = gallery.options, SEARCH_RULES[rule].summary
        if SEARCH_RULES[rule].windowed:
            count = options.chosen_windows or options.windows
            sentence += f" It has {count} windows a view, and the threshold {options.threshold:g}."
        blocks.append(sentence)
    naming = "The best user is always named, unless two share the first place."
    if gate.threshold >= 0:
        naming = (
            f"A probe's lead is how far its best score stands above the mean of the next {DEPTH - 1}, as a "
            "share of whichever of the two is further from 0. The best user is named if the lead is above "
            f'{gate.threshold:.6g} and nobody shares the first place. Otherwise it is "not enrolled".'
        )
    if gate.fpir is not None and gate.fpir < 1:
        naming += (
            f" That threshold is set to name {percent(gate.fpir)} of strangers at most. It comes from "
            f"{len(gate.strangers):,} enrolled templates searched for as if their users were absent."
        )
    commands = "polyfuse apply searches this run, verify decides claims, and enrol changes its users."
    return Section("What was saved, and how it decides", [*blocks, naming, commands], unfolded=True)


_CODED = "Disagreement of the codes, once aligned"


def _steps(space: Space) -> str:
    settings = space.settings
    steps = {
        "square roots": settings.root,
        "unit length": settings.unit,
        "centring": settings.cosine and settings.centred,
        f"moving templates {settings.pull:.0%} of the way to their user's mean": settings.pull,
        "whitening": settings.ridge is not None,
        "leaving out damaged windows": space.damage,
    }
    taken = ", ".join(step for step, is_taken in steps.items() if is_taken)
    return ("Cosine" if settings.cosine else "Squared Euclidean") + f", after {taken}" * bool(taken)
