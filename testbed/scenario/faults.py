"""The `faults` key, of a group's clients and of its edge."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from testbed.core.settings import Settings


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Round = Annotated[StrictInt, Field(ge=1)]
Rounds = Annotated[
    tuple[Round, ...], BeforeValidator(as_list, json_schema_input_type=Round | list[Round])
]


class Faults(Settings):
    """What befalls a client or an edge as a round starts."""

    join: Round = 1
    """The first round for which it is there."""
    crash: Rounds = ()
    """Rounds in which it is killed; it stays away until a restart."""
    restart: Rounds = ()
    """Rounds in which it starts afresh with no memory, whether it had crashed or not."""

    def present_in(self, round_number: int) -> bool:
        if round_number < self.join:
            return False
        started = max(n for n in (self.join, *self.restart) if n <= round_number)
        crashed = max(n for n in (0, *self.crash) if n <= round_number)
        return crashed < started or crashed in self.restart

    def cause_in(self, round_number: int) -> str:
        """Why the node goes down as that round starts, if it does."""
        if not self.present_in(round_number):
            return "it crashed, as its group's faults ask"
        return "it restarts, as its group's faults ask" if round_number in self.restart else ""

    def next_presence(self, first: int) -> int | None:
        """The earliest round, from `first` on, for which the node is there."""
        candidates = sorted(n for n in (first, self.join, *self.restart) if n >= first)
        return next(filter(self.present_in, candidates), None)
