"""Turns failures of the disk, of memory and of S3 into one sentence that holds no credentials."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from polyfuse.core.errors import InputError, RunError

RESUME = "Nothing is lost: run the same command again to resume."
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/@\s:]*:[^@\s]*@|(?<=://)[^/@\s]*@")
_SIGNATURE = re.compile(r"^(https?://[^?]*\?).*")


def without_credentials(text: str) -> str:
    """Hide what a URI may carry.

    >>> without_credentials("s3://key:se/cret@bucket/a"), without_credentials("https://host/a?Signature=1")
    ('s3://***@bucket/a', 'https://host/a?***')
    """
    return _SIGNATURE.sub(r"\1***", _USER_AND_PASSWORD.sub("***@", text))


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise RunError(_out_of_memory(error)) from error
    except Exception as error:
        for cause in (error, error.__cause__):  # To a reader of Zarr, this looks like damage.
            if isinstance(cause, RuntimeError) and str(cause) == "can't start new thread":
                raise RunError(_out_of_memory(cause)) from error
        if isinstance(error, InputError | RunError):
            raise
        for cause in (error, error.__cause__):  # Dask wraps what stops a cluster from starting.
            if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise RunError(f"The disk is full ({cause.strerror}). Free some space. {RESUME}") from error
        if "S3 error" in str(error) or "Error performing" in str(error):
            raise RunError(_s3_failure(str(error))) from None
        raise


def _out_of_memory(error: Exception) -> str:
    detail = f" ({str(error).rstrip('.')})" if str(error) else ""
    return f"Memory ran out{detail}. Use fewer --workers, or larger machines."


def _s3_failure(text: str) -> str:
    """The server's own answer may quote the key and the session token, so only its code is kept."""
    code = re.search(r"<Code>(\w+)</Code>", text)
    request = re.split(r"<|\n|: \{", text, maxsplit=1)[0].rstrip(": ")
    return f"S3 failed{f' ({code[1]})' if code else ''}: {without_credentials(request)}."
