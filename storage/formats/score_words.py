"""What score files call their columns, and the kinds of trial. All are spelled as `roles.word` gives them."""

from collections.abc import Iterable

from polyfuse.core.names import ABSENT_WORDS
from polyfuse.storage.formats.roles import Names

NON_MATED, MATED, SPOOF = range(3)

# These words mean nothing else, also in a file's name.
PLAIN_KINDS = {
    **dict.fromkeys(("mated", "genuine", "genuines", "gen", "target", "tgt", "client", "gms"), MATED),
    **dict.fromkeys(("nonmated", "impostor", "impostors", "imposter", "imp", "nontarget", "ims"), NON_MATED),
}
FILE_KINDS = {
    **PLAIN_KINDS,
    **dict.fromkeys(("true", "positive", "positives", "pos"), MATED),
    **dict.fromkeys(("false", "negative", "negatives", "neg"), NON_MATED),
}
SPOOF_KINDS = {"bonafide": MATED, "spoof": SPOOF, "attack": SPOOF}  # Mated is what should be accepted.
KINDS = {
    **FILE_KINDS,
    **SPOOF_KINDS,
    **dict.fromkeys(("1", "yes", "match", "same"), MATED),
    **dict.fromkeys(("0", "-1", "no", "nonmatch", "different"), NON_MATED),
}
NO_ATTACK = {*ABSENT_WORDS, "bonafide", "0", "false"}


def _ids(*stems: str) -> list[str]:
    return [stem + ending for stem in stems for ending in ("", "id", "file", "path", "utt")]


# "id" is the probe, and "group" its subject, as in the options. bob once called a subject a "reference id".
NAMES: Names = {
    "group": ("probesubjectid", "probesubject", "realid", "group", "subject", "probereferenceid"),
    "reference_subject": (
        *("biorefsubjectid", "referencesubjectid", "referencesubject", "claimedid", "biorefreferenceid"),
    ),
    "id": ("probetemplateid", *_ids("probe", "query"), "probekey", "probereferenceid", *_ids("test"), "id"),
    "reference": (
        *("bioreftemplateid", "bioreferenceid", "biorefreferenceid"),
        *_ids("reference", "gallery", "template", "model", "candidate"),
        *_ids("enroll", "enrol", "enrollment", "enrolment", "ref"),
    ),
    "label": ("label", "mated", "ismated", "genuine", "isgenuine", "target", "match", "ismatch", "truth"),
    "member": ("member", "matcher"),
    "rank": ("rank",),
    "attack": ("probeattacktype", "attacktype"),
}
# On top of a matrix, these could be the ids of references.
LIST_NAMES: Names = {
    "id": ("segmentid", "comfile"),
    "channel": ("side", "channel"),
}
LIST_LABELS = (
    *("asvlabel", "targettype", "istarget", "lab", "key", "same", "issame", "y", "ytrue", "gt"),
    *("groundtruth", "cmlabel"),
)
SCORE_NAMES = ("score", "similarity", "distance", "sc", "llr")


def are_kinds(words: Iterable[str]) -> bool:
    given = set(words) - {""}
    return bool(given) and given <= KINDS.keys()
