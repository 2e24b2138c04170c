"""The verdict on whether a run's figures came from the link and devices that were described."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from testbed.core.events import Event
from testbed.core.events.learning import ClientWorked, CpuWaited, MessageSent, RoundEnded
from testbed.core.events.link import LinkCounters, LinkMeasured, StartClock
from testbed.core.events.transport import ModemAccount
from testbed.core.nodes import DIRECTIONS, name_of
from testbed.results import wording
from testbed.results.contention import Contention

_TOLERATED_OVERRUN_SHARE = 0.02
_TOLERATED_OVERRUN_SECONDS = 0.01
# Shares of a modem's time with a transfer open. The link's queue rides out short waits.
_FLAT_OUT = 0.9
_STARVED = 0.5
_STARVED_ENOUGH_TO_SLOW_ROUNDS = 0.25
_NOTICEABLE_SHARE_OF_ROUNDS = 0.1
_NOTICEABLE_SECONDS = 0.25
_NOTABLE_SHARE_OF_WAITS = 0.1
_TOLERATED_OVERFLOW_SHARE = 0.01
_TOLERATED_OVERFLOW_PACKETS = 5
_NAMES_SHOWN = 3
_OR_VIRTUAL = "With `clock: virtual` and `compute`, this machine's speed does not matter."
_UNCHECKED = "The run ended before the emulator gave its account, so the link is unchecked."


class Fidelity:
    """A sink. The air judges the link itself; this adds the clients and the modems."""

    def __init__(
        self,
        limited: Container[int] = (),
        reliable: bool = True,
        virtual: bool = False,
        name_of: Callable[[int], str] = name_of,
    ) -> None:
        """`limited` are the clients whose CPU time the scenario caps."""
        self._reliable = reliable
        self._virtual = virtual
        self._name_of = name_of
        self._counters: LinkCounters | None = None
        self._limited = limited
        self._contention = Contention(limited)
        self._held_seconds = 0.0
        self._link: LinkMeasured | None = None
        self._link_was_used = False
        self._round_seconds = 0.0
        self._modems: list[ModemAccount] = []
        self._overruns: Counter[int] = Counter()
        self._worst_overrun: ClientWorked | None = None

    def handle(self, event: Event) -> None:
        match event:
            case LinkMeasured():
                self._link = event
            case LinkCounters():
                self._counters = event
            case MessageSent():
                self._link_was_used = True
            case StartClock():  # What waited before round 1 slowed no round.
                self._contention = Contention(self._limited)
            case RoundEnded():
                self._round_seconds += event.seconds
                self._held_seconds += event.held_seconds
                self._contention.close(event)
            case CpuWaited():
                self._contention.add(event)
            case ModemAccount():
                self._modems.append(event)
            case ClientWorked() if _is_overrun(event):
                self._overruns[event.client] += 1
                worst = self._worst_overrun
                if not worst or event.overrun_seconds > worst.overrun_seconds:
                    self._worst_overrun = event

    def verdict(self) -> dict[str, Any]:
        """`links` has a row for each client and direction, with asked beside measured."""
        silent = [_UNCHECKED] if self._link_was_used and not self._virtual else []
        notes = [*(self._link.notes if self._link else silent), *self._on_compute()]
        notes += [*self._on_modems(), *self._on_apps(), *self._on_overflow()]
        return {"ok": not notes, "notes": notes, "links": self._link.rows if self._link else []}

    def traffic(self) -> dict[str, Any]:
        """What the summary gains where other users' packets competed with the job's."""
        return {"traffic": self._link.traffic} if self._link and self._link.traffic else {}

    def _on_compute(self) -> Iterator[str]:
        if worst := self._worst_overrun:
            name = self._name_of(worst.client)
            yield (
                f"Training took longer than `compute` in {self._overruns.total()} of the replies "
                f"of {self._names(sorted(self._overruns))}. At worst, {name} took "
                f"{worst.compute_seconds:.2f} s in round {worst.round}, "
                f"{worst.overrun_seconds:.2f} s too long. Raise `compute`, or use fewer clients. "
                f"{_OR_VIRTUAL}"
            )

    def _on_apps(self) -> Iterator[str]:
        total = self._round_seconds
        tolerated = max(_NOTICEABLE_SHARE_OF_ROUNDS * total, _NOTICEABLE_SECONDS)
        if (waited := min(self._contention.seconds(), total)) > tolerated:
            by_part = self._contention.by_part
            notable = _NOTABLE_SHARE_OF_WAITS * sum(by_part.values())
            parts = sorted((p for p in by_part if by_part[p] >= notable), key=lambda p: -by_part[p])
            advice = "Set `compute`, use" if "training" in parts else "Use"
            yield (
                f"This machine slowed the rounds: {wording.listed(parts)} waited for a CPU for "
                f"about {waited:.2f} s of their {total:.2f} s. {advice} fewer clients or more "
                f"cores, or stop other work on this machine. {_OR_VIRTUAL}"
            )
        if self._held_seconds > tolerated:
            yield (
                f"The testbed held the server up for {self._held_seconds:.2f} s of {total:.2f} s "
                "while clients were at work, to read counters and apply faults between rounds. "
                "Make the rounds longer, with `compute` or more updates in each."
            )

    def _on_overflow(self) -> Iterator[str]:
        for direction in DIRECTIONS if self._counters and not self._reliable else ():
            counts = getattr(self._counters, direction)
            if counts.overflowed > _TOLERATED_OVERFLOW_PACKETS:
                share = 1 - counts.air_bytes / counts.wire_bytes
                if share > _TOLERATED_OVERFLOW_SHARE:
                    yield (
                        f"{share:.1%} of the {direction} overflowed a queue, and the transport "
                        "repairs nothing, so the learning saw more loss than was asked. Lengthen "
                        "`queue`."
                    )

    def _on_modems(self) -> Iterator[str]:
        modems = sorted(self._modems, key=lambda modem: modem.node)
        if full := [modem for modem in modems if modem.socket_drops]:
            yield (
                f"Full socket buffers dropped {sum(modem.socket_drops for modem in full)} packets "
                f"at {self._names(m.node for m in full)}, after they had crossed the link. "
                "Lower the rate, or raise net.core.rmem_max."
            )
        if stopped := [modem for modem in modems if modem.stalled_seconds]:
            longest = max(stopped, key=lambda modem: modem.stalled_seconds)
            yield (
                f"The modem of {self._names(m.node for m in stopped)} was stopped with work "
                f"to do, for up to {longest.stalled_seconds:.2f} s. Run again on a machine that "
                "is not suspended, swapping or being debugged."
            )
        if short := [modem for modem in modems if _is_short_of_cpu(modem, self._round_seconds)]:
            worst = max(short, key=lambda m: (m.cpu_seconds + m.starved_seconds) / m.active_seconds)
            name = self._name_of(worst.node)
            yield (
                f"The CPU set the pace at {self._names(m.node for m in short)}: "
                f"in {worst.active_seconds:.2f} s of transfers, the modem of {name} "
                f"worked for {worst.cpu_seconds:.2f} s and waited for a CPU for "
                f"{worst.starved_seconds:.2f} s. Lower the rate or the number of clients, add a "
                f"`cell`, or stop other work on this machine. {_OR_VIRTUAL}"
            )

    def _names(self, named: Iterable[int]) -> str:
        nodes = list(named)
        more = f" and {len(nodes) - _NAMES_SHOWN} more" if len(nodes) > _NAMES_SHOWN else ""
        return ", ".join(map(self._name_of, nodes[:_NAMES_SHOWN])) + more


def _is_overrun(work: ClientWorked) -> bool:
    tolerated = _TOLERATED_OVERRUN_SHARE * work.compute_seconds
    return work.overrun_seconds > max(tolerated, _TOLERATED_OVERRUN_SECONDS)


def _is_short_of_cpu(modem: ModemAccount, round_seconds: float) -> bool:
    wanted, starved = modem.cpu_seconds + modem.starved_seconds, modem.starved_seconds
    slows_rounds = starved > _NOTICEABLE_SHARE_OF_ROUNDS * round_seconds
    tolerated = _STARVED_ENOUGH_TO_SLOW_ROUNDS if slows_rounds else _STARVED
    return wanted > max(_FLAT_OUT * modem.active_seconds, _NOTICEABLE_SECONDS) or starved > max(
        tolerated * modem.active_seconds, _NOTICEABLE_SECONDS
    )
