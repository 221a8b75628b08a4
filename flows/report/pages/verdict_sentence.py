"""The sentence that every evaluation begins with."""

from polyfuse.core.verdict.recommendation import BASELINE, GUESS
from polyfuse.flows.report.document import Findings


def verdict_sentence(found: Findings, n_members: int, noun: str, expected: str) -> str:
    """`noun` is what a member is called, and `expected` the figures to expect.

    >>> verdict_sentence({"kept": ["a", "b"], "recommended": "vote", "fuse": True}, 3, "member", "90%")
    'Keep 2 of 3 members, fuse them with vote, and expect 90%.'
    """
    kept, rule = found["kept"], found["recommended"]
    if found["fuse"] and len(kept) == n_members:
        advice = f"Fuse all {n_members:,} {noun}s with {rule}, and"
    elif found["fuse"]:
        advice = f"Keep {len(kept):,} of {n_members:,} {noun}s, fuse them with {rule}, and"
    elif rule == GUESS:
        advice = f"Do not fuse: no {noun} or rule clearly beats a constant guess, which is saved. From it,"
    elif rule != BASELINE:
        advice = f"Do not fuse: no rule that you named clearly beats the best {noun}. {rule} is saved;"
    elif n_members == 1:
        advice = f"From {kept[0]},"
    else:
        which = f"{kept[0]} alone" if len(kept) == 1 else f"the best {noun} that answers"
        advice = f"Do not fuse: use {which}, and"
    return f"{advice} expect {expected}."
