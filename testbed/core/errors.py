"""Errors that reach the user as a message, split by whose fault they are."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_FULL_DISK = "The disk is full ({}). Free some space, or name a folder on another disk with --out."
_FEW_FILES = "No more files can be opened ({}). Raise `ulimit -n`, or run fewer clients at once."
_SHORTAGES = {
    errno.ENOSPC: _FULL_DISK,
    errno.EDQUOT: _FULL_DISK,
    errno.ENFILE: _FEW_FILES,
    errno.EMFILE: _FEW_FILES,
    errno.ETOOMANYREFS: _FEW_FILES,  # Descriptors on their way to another process count too.
}


class InputError(Exception):
    """The user asked for something that cannot be done. Exit status 2."""


class RunError(Exception):
    """The input was fine, but the work failed. Exit status 1."""


class ShortageError(RunError):
    """The disk is full, or no more files can be opened."""


def shortage_behind(error: BaseException | None) -> ShortageError | None:
    """Goes by the text, which libraries keep when they raise an error of their own class."""
    while error and not isinstance(error, ShortageError):
        for number, advice in _SHORTAGES.items():
            if (cause := os.strerror(number)) in str(error):
                file = getattr(error, "filename", None) if advice is _FULL_DISK else None
                return ShortageError(advice.format(f"{cause}: {file}" if file else cause))
        error = error.__context__
    return error if isinstance(error, ShortageError) else None


@contextmanager
def shortages_explained() -> Iterator[None]:
    """A shortage can strike any call, so it is recognised where the work is called."""
    try:
        yield
    except Exception as error:
        # A RunError has been put into words already.
        if not isinstance(error, RunError) and (shortage := shortage_behind(error)):
            raise shortage from None
        raise


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest valid spelling, or else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(word).lower(), choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is nothing to set here."
