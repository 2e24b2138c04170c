"""Whether an app can do with the weighted mean of several updates in place of each one."""

from testbed.core.errors import InputError
from testbed.flower.metrics import WEIGHT
from testbed.flower.rounds import Rounds

_AGGREGATING = ("aggregate_train", "aggregate_fit")
# Flower's classes, of either API, whose aggregation starts from the weighted mean alone.
_TAKE_THE_MEAN = {"Strategy", "FedAvg", "FedAvgM", "FedAdagrad", "FedAdam", "FedYogi"}
_COUNT_THE_REPLIES = {"FaultTolerantFedAvg"}
_KNOWN_MODULES = ("flwr.", "testbed.apps.common.fedbuff")


class AveragingCheck:
    """Stops Flower's own strategies that need more, and warns of code that it cannot know."""

    def __init__(self, rounds: Rounds, what: str, fix: str, merges: bool = True) -> None:
        """`what` says how the means come about, and `fix` how to get each update instead.

        If it `merges`, one reply stands for many. Else each client's reply holds the mean.
        """
        self._rounds, self._what, self._fix = rounds, what, fix
        self._allowed = _TAKE_THE_MEAN if merges else _TAKE_THE_MEAN | _COUNT_THE_REPLIES

    def __call__(self, strategy: object | None) -> None:
        """Before a round trains. None stands for an app without a strategy."""
        if strategy is None:
            self._warn("The app's own loop")
            return
        name = type(strategy).__name__
        if (key := getattr(strategy, "weighted_by_key", WEIGHT)) != WEIGHT:
            cause = f"{name} weights updates by '{key}', and not by '{WEIGHT}'"
            raise InputError(f"{cause}, but {self._what}. {self._fix}")
        for kind in type(strategy).__mro__:
            if not any(_defines(kind, method) for method in _AGGREGATING):
                continue
            if not kind.__module__.startswith(_KNOWN_MODULES):
                self._warn(f"{kind.__name__}'s own aggregation")
            elif kind.__name__ in self._allowed:
                break
            else:
                cause = f"{name} needs each client's own update"
                raise InputError(f"{cause}, but {self._what}. {self._fix}")
        for inner in getattr(strategy, "__dict__", {}).values():
            if inner is not strategy and any(hasattr(type(inner), each) for each in _AGGREGATING):
                self(inner)

    def _warn(self, who: str) -> None:
        self._rounds.notice(
            self._what,
            f"{who} does not get each client's update: {self._what}. That is right only if it "
            f"takes their mean, weighted by {WEIGHT}, and wrong for a median or clipping. "
            f"{self._fix}",
        )


def _defines(kind: type, method: str) -> bool:
    """The observer's hooks put a wrapper around inherited methods, too."""
    function = vars(kind).get(method)
    return getattr(function, "__qualname__", "").startswith(f"{kind.__qualname__}.")
