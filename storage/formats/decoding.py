"""A text file's characters. chardet names the encoding, and Python decodes."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from polyfuse.core.errors import InputError
from polyfuse.storage import limits
from polyfuse.storage.formats.tables import refusing

_SAMPLE_BYTES = 2**17
_MOST_SAMPLES = 256


class Text:
    def __init__(self, path: Path, encoding: str | None, name: Path | None = None) -> None:
        """`name` is what messages call a temporary file."""
        self._path, self._name = path, name or path
        self.notes: list[str] = []
        try:
            given = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise InputError(f"--encoding {encoding!r} is unknown. Try utf-16 or cp1252.") from None
        self._encoding = given if given and given.startswith("utf") else self._detect(given)

    def _open(self) -> Any:
        return (gzip.open if self._path.suffix.lower() == ".gz" else open)(self._path, "rb")

    def _detect(self, given: str | None) -> str:
        """Unicode shows itself. Code pages look alike in a table, so only the commonest goes unnamed."""
        with refusing(self._name, zlib.error), self._open() as file:
            samples = iter(lambda: file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES), b"")
            telling = (part for part in islice(samples, _MOST_SAMPLES) if not part.isascii() or b"\0" in part)
            sample = next(telling, None)
        if sample is None:
            return given or "utf-8"
        import chardet

        guesses = chardet.detect_all(
            sample,
            ignore_threshold=True,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            max_bytes=len(sample),
            compat_names=False,
        )
        odds = {guess["encoding"]: guess["confidence"] for guess in guesses}
        best = guesses[0]["encoding"]
        if best and best.startswith("utf"):
            self.notes += [f"{self._name.name} is {best} text, so was not read as {given}."] if given else []
            return best
        if given:
            return given
        if odds.get("cp1252", -1) < odds[best] / 2:
            raise InputError(
                f"{self._name} is neither Unicode nor cp1252 text{f', and may be {best}' if best else ''}. "
                "Save it as CSV in UTF-8, or pass --encoding."
            )
        self.notes.append(f"{self._name.name} was read as cp1252. If its accents are wrong, pass --encoding.")
        return "cp1252"

    def lines(self, size: int = 0) -> Iterator[str]:
        """Yield whole lines, one at a time or about `size` characters of them."""
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        with refusing(self._name, zlib.error, LookupError), io.TextIOWrapper(self._open(), encoding) as file:
            try:
                while text := file.read(size) + (line := file.readline(limits.LINE_CHARACTERS.most + 1)):
                    limits.LINE_CHARACTERS.check(len(line), self._name)
                    if "\0" in text:
                        raise UnicodeError
                    yield text
            except UnicodeError:
                raise InputError(
                    f"{self._name} is not {self._encoding} text. Save it as CSV in UTF-8, "
                    "or pass --encoding (utf-16 or cp1252, say)."
                ) from None
