"""Searches for enrolled users as if they were strangers, to set the gate."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from polyfuse.core.codes import Array
from polyfuse.core.identification.enrolment import Roster, Templates, spread
from polyfuse.core.identification.matcher import Matcher, is_coded
from polyfuse.core.identification.search_rules import SEARCH_RULES
from polyfuse.core.identification.searching import GallerySearch
from polyfuse.core.identification.shelves import Shelf
from polyfuse.core.identification.strangers import DEFAULT_FPIR, DEPTH, Gate, Tail, leads
from polyfuse.core.identification.template_source import Holder
from polyfuse.core.interfaces.progress import stage
from polyfuse.core.interfaces.runner import Pending, Runner
from polyfuse.core.splits import random_stream

_FOLDS, _FEW_USERS = 5, 20
_FEWEST_OUTSIDERS, _USUAL_STAND_INS, _MOST_STAND_INS = 200, 400, 50_000
_FALSE_CLAIMS = 40  # By each stand-in.


@dataclass(frozen=True)
class _StandIns:
    users: Array
    leads: Array
    false_claims: Array  # [stand-in, claim]: the score.


@stage("Setting the threshold for strangers")
def set_gate(
    runner: Runner,
    matcher: Pending,
    shelves: list[Shelf],
    source: Holder,
    roster: Roster,
    rule: str,
    fpir: float | None,
    *,
    outsiders: Array | None = None,
    present: Array | None = None,
) -> Gate:
    """Set a gate for probes that have the views `present`.

    No stand-in is searched for by a matcher that was fitted on it. `outsiders` are users that this one was
    not fitted on, by default those beyond the sample. If there are too few, it is fitted again in folds.
    """
    sampled, sample = roster.sample(source.width)
    wanted = int(np.clip(0.5 / (fpir or DEFAULT_FPIR), _USUAL_STAND_INS, _MOST_STAND_INS))
    present = np.ones(len(source.views), bool) if present is None else present
    if outsiders is None and len(roster) - len(sampled) >= _FEWEST_OUTSIDERS:
        outsiders = np.delete(np.arange(len(roster)), sampled)
    templates = runner.submit(source.templates, sample)
    if outsiders is None:
        found: _StandIns = runner.run(_in_folds, matcher, rule, templates, wanted, present)
    else:
        users = outsiders[spread(len(outsiders), wanted)]
        probes = runner.submit(_read, source, roster.rows[roster.starts[users]], present)
        lists = GallerySearch(runner, matcher, shelves, [rule], DEPTH + 1).submit(probes)
        own = np.where(np.isin(users, sampled), np.searchsorted(sampled, users), -1)
        lists, scores = runner.gather(
            [lists, runner.submit(_claim_others, matcher, rule, templates, probes, own)]
        )
        found = _StandIns(users, leads(lists[rule].without(users), rule), scores)
    impostors = Tail.of(found.false_claims.ravel(), found.users.repeat(found.false_claims.shape[1]))
    caution = (
        runner.run(_caution, source, rule, templates, present)
        if len(np.unique(found.users)) < _FEW_USERS
        else np.inf
    )
    return Gate.of(rule, found.leads, found.users, fpir, len(roster), impostors, caution)


def _read(source: Holder, rows: Array, present: Array) -> list[Array]:
    return _blanked(source.read(rows), present)


def _blanked(views: list[Array], present: Array) -> list[Array]:
    return [view if has else np.full(view.shape, np.nan) for view, has in zip(views, present, strict=True)]


def _in_folds(matcher: Matcher, rule: str, sample: Templates, wanted: int, present: Array) -> _StandIns:
    owners, rows = sample.owners, _unshared(sample)
    rows = rows[spread(len(rows), wanted if sample.n_users > 2 else 0)]
    rows = rows[np.argsort(owners[rows] % _FOLDS, kind="stable")]
    n_claims = _n_claims(rule, sample.n_users * (_FOLDS - 1) // _FOLDS)
    strangers, scores = [np.empty(0)], [np.empty((0, n_claims), np.float32)]
    for fold in np.unique(owners[rows] % _FOLDS):
        gallery = sample.keep(owners % _FOLDS != fold)
        probes = _blanked(sample.rows(rows[owners[rows] % _FOLDS == fold]), present)
        refitted = matcher.refit(gallery)
        block = refitted.enrol(gallery)
        strangers.append(leads(refitted.search(block, probes, [rule], DEPTH)[rule], rule))
        claims = others_than(np.full(len(probes[0]), -1), gallery.n_users, n_claims)
        scores.append(refitted.scores(block, probes, claims, rule) if n_claims else claims.astype(np.float32))
    return _StandIns(owners[rows], np.concatenate(strangers), np.concatenate(scores))


def _claim_others(matcher: Matcher, rule: str, sample: Templates, probes: list[Array], own: Array) -> Array:
    few = sample.keep(sample.owners < _USUAL_STAND_INS)
    claims = others_than(np.where(own < few.n_users, own, -1), few.n_users, _n_claims(rule, few.n_users - 1))
    return (
        matcher.scores(matcher.enrol(few), probes, claims, rule) if claims.size else claims.astype(np.float32)
    )


def _n_claims(rule: str, n_others: int) -> int:
    return 0 if SEARCH_RULES[rule].windowed else min(_FALSE_CLAIMS, n_others)


def others_than(own: Array, n_users: int, count: int) -> Array:
    """Return users[probe, slot]: so many distinct ones for each probe, but not its `own`, which may be -1."""
    n_others = np.where(own < 0, n_users, n_users - 1)[:, None]
    users = (random_stream(0).integers(n_users, size=(len(own), 1)) + np.arange(count)) % np.maximum(
        n_others, 1
    )
    return np.asarray(users + ((users >= own[:, None]) & (own[:, None] >= 0)), np.int32)


def _unshared(sample: Templates) -> Array:
    """Return the templates that no other user has too: somebody who is enrolled twice is no stranger."""
    keys = [b"".join(part.tobytes() for part in parts) for parts in zip(*sample.views, strict=True)]
    holders = Counter(key for key, _ in set(zip(keys, sample.owners.tolist(), strict=True)))
    return np.flatnonzero([holders[key] == 1 for key in keys])


def _caution(source: Holder, rule: str, sample: Templates, present: Array) -> float:
    """Return the -log(1 - lead) that 1% of strangers pass, if people differ in only a few ways.

    A handful of users cannot show in how many ways people differ. Embeddings are taken to have 24 at most,
    and magnitudes, such as an image's, 8. The formula fits Gaussian populations with so many dimensions.
    """
    if SEARCH_RULES[rule].unlisted is not None:  # Its leads are no ratios of distances.
        return np.inf
    had = [at for at, has in enumerate(present) if has]
    if any(is_coded(source.views[at]) for at in had):
        return 0.3
    ways = max(min(source.views[at].width, 8 if sample.views[at].min() >= 0 else 24) for at in had)
    return float(max(4.7 / ways**0.5, 14 / ways))
