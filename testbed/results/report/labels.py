"""The words that a report has for a metric's column and a scenario's key."""

import re

from testbed.results.wording import is_accuracy

_SOURCES = {
    "server": "test {}",
    "train": "training {}",
    "evaluate": "clients' test {}",
    "query": "reported {}",
}
_SAID_BY_THE_SOURCE = {"test", "train", "training", "eval", "server"}
_ABBREVIATIONS = {"acc": "accuracy", "lr": "learning rate", "num": "number of"}
_ACRONYMS = {"auc", "f1", "mae", "mse", "mtu", "rlc", "rmse", "snr", "qp", "tdd"}
_KEYS = {
    "link.loss": "packet loss",
    "link.delay": "one-way delay",
    "link.profile": "link",
    "compute": "compute time",
    "codec.ratio": "compression budget",
    "round_timeout": "round time-out",
}
_UNSAID_SECTIONS = ("config.", "radio.", "groups.")


def metric(column: str) -> str:
    """Such as 'test accuracy' for server.accuracy."""
    source, _, name = column.partition(".")
    if source not in _SOURCES:
        return _words(column)
    first, _, rest = _words(name).partition(" ")
    # A loop may log its training loss from the server, and then its own name is the true one.
    if rest and first in _SAID_BY_THE_SOURCE:
        if source == "server":
            return f"{first} {rest}"
        if first.startswith(source[:4]):
            return _SOURCES[source].format(rest)
    if source == "server" and not is_accuracy(name):
        return _words(name)  # It may be of anything, and of any data.
    return _SOURCES[source].format(_words(name))


def key(dotted: str) -> str:
    """Such as 'packet loss' for link.loss."""
    section = next(filter(dotted.startswith, _UNSAID_SECTIONS), "")
    return _KEYS.get(dotted) or _words(dotted.removeprefix(section).removesuffix(".name"))


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _words(name: str) -> str:
    words = (_ABBREVIATIONS.get(word, word) for word in re.split(r"[._-]+", name))
    return " ".join(word.upper() if word in _ACRONYMS else word for word in words)
