"""When two labels, or two names of members or columns, are the same."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from itertools import takewhile

import numpy as np

from polyfuse.core.codes import MISSING, REJECTED, Array

UNKNOWN = -3  # What `match_labels` and `match_names` give for a name that they cannot place.

# An exponent needs its sign, and a number no leading zero: "12E3" and "007" are names.
NUMERAL = re.compile(r"[-+]?(0|[1-9]\d*)([.,]\d+|\.)?(?P<exponent>[eE][-+]\d{1,2})?", re.A)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # Its comma may mean either of two things.
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#num!", "#ref!")
ABSENT_WORDS = {"", "na", "n/a", "<na>", "nan", "null", "none", "?", *_SPREADSHEET_ERRORS}  # In lower case.


def composed(text: str) -> str:
    """Systems differ on whether an accent is a character of its own."""
    return unicodedata.normalize("NFC", text)


def spelling(cell: str) -> str:
    """Return the one spelling of a label. Fractions keep their digits: 1.1 and 1.10 may be two codes.

    >>> [spelling(cell) for cell in ("1.0", "+1", "1,0", "1.000e+00", "007", "0,5", "1.10")]
    ['1', '1', '1', '1', '007', '0.5', '1.10']
    """
    if cell.isalnum() or not (numeral := NUMERAL.fullmatch(cell)) or THOUSANDS.fullmatch(cell):
        return composed(cell)
    cell = cell.replace(",", ".")
    if (value := Decimal(cell)) == value.to_integral_value():
        return f"{value.to_integral_value():f}" if value else "0"
    return repr(float(cell)) if numeral["exponent"] else cell


def names_of(labels: Array | Sequence[object]) -> list[str]:
    """Return stored labels as text again."""
    return [spelling(str(label)) for label in (labels.tolist() if isinstance(labels, np.ndarray) else labels)]


def match_names(names: Array | Sequence[str], known: Array | Sequence[str]) -> Array:
    """Return the place of each name in `known`, or UNKNOWN. Letter case counts only where it must."""
    given, wanted = ([composed(str(name)) for name in part] for part in (names, known))
    exact = {name: place for place, name in enumerate(wanted)}
    if all(name in exact for name in given):
        return np.array([exact[name] for name in given], np.int32)
    loose: dict[str, int] = {}
    for name in exact.keys() - set(given):
        loose[name.casefold()] = UNKNOWN if name.casefold() in loose else exact[name]
    return np.array(
        [exact[name] if name in exact else loose.pop(name.casefold(), UNKNOWN) for name in given], np.int32
    )


def match_labels(labels: Array | Sequence[str], known: Array | Sequence[str]) -> Array:
    """Return the place of each label in `known`; else MISSING for a word such as NA; else UNKNOWN.

    >>> match_labels(["p_dog", "p_cat"], ["cat", "dog"]), match_labels(["1.0", "NA", "5"], np.arange(2))
    (array([1, 0], dtype=int32), array([ 1, -2, -3], dtype=int32))
    """
    names, wanted = names_of(labels), names_of(known)
    places = match_names(names, wanted)
    if len(names) > 1 and (places == UNKNOWN).all():  # Class columns often share a prefix.
        prefix = "".join(
            same[0] for same in takewhile(lambda at: len(set(at)) == 1, zip(*names, strict=False))
        )
        for cut in range(1, len(prefix) + 1):
            bare = match_names(names_of([name[cut:] for name in names]), wanted)
            if (bare != UNKNOWN).all() and any(map(str.isalpha, prefix[:cut])):
                return bare
    for position in np.flatnonzero(places == UNKNOWN):
        if names[position].lower() in ABSENT_WORDS:
            places[position] = MISSING
    return places


def likeness(name: str) -> str:
    """Return what is left of a name without its letter case, its width and a last full stop."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def match_outputs(said: Array | Sequence[str], classes: Array | Sequence[str]) -> Array:
    """Like `match_labels`, for what members said: one may write `cat`, and another `Cat` or `cat.`.

    >>> match_outputs(["cat", "Cat", "A", "dOG"], ["cat", "a", "A", "dog", "Dog"])
    array([ 0,  0,  2, -3], dtype=int32)
    """
    places, loose = match_labels(said, classes), dict[str, int]()
    for place, key in enumerate(map(likeness, names_of(classes))):
        loose[key] = UNKNOWN if key in loose else place
    names = names_of(said)
    for position in np.flatnonzero(places == UNKNOWN):
        places[position] = loose.get(likeness(names[position]), UNKNOWN)
    return places


def recode(codes: Array, new_codes: Array) -> Array:
    """Return new_codes[codes], where REJECTED and MISSING stay what they are."""
    table = np.concatenate([new_codes, np.array([MISSING, REJECTED], new_codes.dtype)])
    return table.take(codes.T).T if codes.flags.f_contiguous else table.take(codes)
