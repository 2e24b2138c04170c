"""Gaussian noise on a power budget, with optional fading. The server draws; the receiver adds."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean

import numpy as np

from testbed.codec.base import Array, Arrays
from testbed.codec.layout import is_exact
from testbed.core.events.message import RecordCounts
from testbed.core.nodes import DIRECTIONS, Direction
from testbed.core.seeds import derive_seed
from testbed.message.exact import is_positive, takes_noise
from testbed.message.framing import NoiseDraw
from testbed.message.noise_settings import AwgnOptions
from testbed.message.parcel import Dropped
from testbed.message.prediction import counterparts
from testbed.message.settings import MessageSettings


def power_schedule(exponent: float, rounds: int) -> list[float]:
    """Transmit power in each round, growing as t to the exponent, with a mean of 1."""
    growth = [(t / rounds) ** exponent for t in range(1, rounds + 1)]
    mean = fmean(growth)
    return [power / mean for power in growth]


def add_noise(
    records: Mapping[str, Arrays], draw: NoiseDraw, exact: Collection[str]
) -> dict[str, dict[str, Array]]:
    generator = np.random.default_rng(draw.seed)

    def disturb(array: Array) -> Array:
        noise = generator.standard_normal(array.shape, np.float32) * math.sqrt(draw.power)
        noisy = (array + noise).astype(array.dtype, copy=False)
        return np.abs(noisy) if is_positive(array) and not is_exact(array) else noisy

    return {
        record: {
            name: disturb(array) if record not in exact and takes_noise(array) else array
            for name, array in arrays.items()
        }
        for record, arrays in records.items()
    }


@dataclass
class _Account:
    """One round's messages."""

    drawn: Counter[int] = field(default_factory=Counter)
    noise_powers: list[float] = field(default_factory=list)
    transmit_powers: dict[int, float] = field(default_factory=dict)
    """For each client; 0 if its fade was too deep to invert."""
    signal_powers: list[float] = field(default_factory=list)
    """Over the air: of the differences that wait to be added up."""
    air_seconds: float = 0.0


class NoisyChannel:
    """One direction's noise for all clients."""

    def __init__(
        self,
        options: AwgnOptions,
        direction: Direction,
        rounds: int | None,
        seed: int,
        exact: Collection[str],
    ) -> None:
        self.options = options
        self.exact = exact
        """Records that get no noise."""
        self._direction = direction
        self._seed = derive_seed(seed, "noise", direction)
        self._schedule = power_schedule(options.exponent, rounds or 1)
        self._reference = options.reference
        self._accounts: defaultdict[int, _Account] = defaultdict(_Account)
        self._inversion = 1.0
        if options.fading == "rayleigh":
            from scipy.special import exp1  # Slow to import, and needed only here.

            # Sending at c / gain above the cutoff spends c * E1(cutoff) on average.
            self._inversion = 1 / float(exp1(options.cutoff))

    def calibrate(self, records: Mapping[str, Arrays]) -> None:
        """The first model fixes the reference power. One of zeros has none, and gives 1."""
        if self._reference is None and any(records.values()):
            self._reference = self._mean_square({r: (a, {}) for r, a in records.items()}) or 1.0

    def reach(self, records: Mapping[str, Arrays]) -> dict[str, RecordCounts]:
        """How many values of each record get noise."""
        return {
            record: RecordCounts(
                received_values=sum(array.size for array in arrays.values()),
                noisy_values=sum(array.size for array in self._exposed(record, arrays).values()),
            )
            for record, arrays in records.items()
        }

    def signal_power(self, records: Mapping[str, tuple[Arrays, Arrays]]) -> float | None:
        """Of records that each stand beside their origin, if the noise is differential."""
        return self._mean_square(records) if self.options.differential else None

    def draw(self, round_: int, client: int, signal_power: float | None = None) -> NoiseDraw | None:
        """The noise on one message, or None if it is lost in a fade."""
        if not self.transmits(round_, client):
            return None
        account = self._accounts[round_]
        account.drawn[client] += 1
        power = (self._reference or 1.0) if signal_power is None else signal_power
        account.noise_powers.append(power / self._snr(round_))
        seed = derive_seed(self._seed, round_, client, account.drawn[client])
        return NoiseDraw(account.noise_powers[-1], seed)

    def join_sum(self, round_: int, client: int, signal_power: float | None) -> bool:
        """Whether the client will send over the air, which it does not in a deep fade."""
        if (sends := self.transmits(round_, client)) and signal_power is not None:
            self._accounts[round_].signal_powers.append(signal_power)
        return sends

    def draw_for_sum(self, round_: int, gain: float, seconds: float) -> NoiseDraw:
        """The noise on a mean that arrives with `gain` times one client's amplitude."""
        account = self._accounts[round_]
        power = fmean(account.signal_powers or [self._reference or 1.0])
        account.signal_powers.clear()
        account.air_seconds += seconds
        account.noise_powers.append(power / self._snr(round_) / gain**2)
        seed = derive_seed(self._seed, "sum", round_, len(account.noise_powers))
        return NoiseDraw(account.noise_powers[-1], seed)

    def transmits(self, round_: int, client: int) -> bool:
        """Books the power with which it inverts its fade, unless that is too deep."""
        account, gain = self._accounts[round_], 1.0
        if self.options.fading == "rayleigh":
            fade = np.random.default_rng(derive_seed(self._seed, "fade", round_, client))
            gain = float(fade.exponential())
            if gain < self.options.cutoff:
                account.transmit_powers[client] = 0.0
                return False
        account.transmit_powers[client] = self._received_power(round_) / gain
        return True

    def close_round(self, round_: int) -> tuple[dict[str, float], int]:
        """The round's metrics, if it had messages with arrays, and how many clients they cover."""
        account = self._accounts.pop(round_, None)
        if account is None:
            return {}, 0
        spent = list(account.transmit_powers.values())
        metrics = {
            "snr_db": 10 * math.log10(self._snr(round_)),
            "energy": fmean(spent or [0.0]),
            "reference_power": self._reference or 1.0,
        }
        if account.noise_powers:
            metrics["power"] = fmean(account.noise_powers)
        if self.options.fading == "rayleigh":
            metrics["outages"] = spent.count(0.0)
        if account.air_seconds:
            metrics["air_seconds"] = account.air_seconds
        named = {f"noise.{self._direction}.{name}": value for name, value in metrics.items()}
        return named, len(spent)

    def _exposed(self, record: str, arrays: Arrays) -> Arrays:
        return {} if record in self.exact else {n: a for n, a in arrays.items() if takes_noise(a)}

    def _mean_square(self, records: Mapping[str, tuple[Arrays, Arrays]]) -> float:
        energy, count = 0.0, 0
        for record, (arrays, origin) in records.items():
            starts = counterparts(arrays, origin)
            for name, array in self._exposed(record, arrays).items():
                with np.errstate(invalid="ignore"):
                    values = array.astype(np.float64) - starts.get(name, 0)
                values = values[np.isfinite(values)]
                energy, count = energy + float(np.square(values).sum()), count + values.size
        return energy / count if count else 0.0

    def _received_power(self, round_: int) -> float:
        return self._schedule[min(max(round_, 1), len(self._schedule)) - 1] * self._inversion

    def _snr(self, round_: int) -> float:
        return float(10 ** (self.options.snr / 10) * self._received_power(round_))


class NoisyChannels:
    """Both directions' noise, as the server applies it. Each record stands beside its origin."""

    def __init__(self, settings: MessageSettings, seed: int) -> None:
        self._settings = settings
        alike: dict[tuple[Direction, AwgnOptions, frozenset[str]], NoisyChannel] = {}
        self._channels: dict[tuple[Direction, int], NoisyChannel] = {}
        """By direction, and by the identity of a client's settings."""
        for own, direction in product(settings.each(), DIRECTIONS):
            if options := own.noise.towards(direction):
                exact = own.noise.exact_records(direction)
                channel = NoisyChannel(options, direction, settings.rounds, seed, exact)
                channel = alike.setdefault((direction, options, exact), channel)
                self._channels[direction, id(own)] = channel
        self._distinct = list(alike.values())
        uplink = self._channel("uplink", 0)
        self.over_the_air = uplink if uplink and uplink.options.over_the_air else None
        self.differential_downlink = any(o.differential for d, o, _ in alike if d == "downlink")

    def draw_for_request(
        self, changes: Mapping[str, tuple[Arrays, Arrays]], round_: int, clients: Collection[int]
    ) -> tuple[dict[int, NoiseDraw | None], dict[str, RecordCounts]]:
        """The clients must agree on which records get noise."""
        records = {record: arrays for record, (arrays, _) in changes.items()}
        for each in self._distinct:
            each.calibrate(records)
        reached, counts = self._reach("downlink", next(iter(clients)), records)
        if not reached:
            return {}, counts
        channels = {client: self._channel("downlink", client) or reached for client in clients}
        powers = {channel: channel.signal_power(changes) for channel in set(channels.values())}
        return {c: each.draw(round_, c, powers[each]) for c, each in channels.items()}, counts

    def add_to_reply(
        self, updates: Mapping[str, tuple[Arrays, Arrays]], round_: int, client: int
    ) -> tuple[Mapping[str, Arrays], dict[str, RecordCounts]]:
        records = {record: arrays for record, (arrays, _) in updates.items()}
        channel, counts = self._reach("uplink", client, records)
        if not channel:
            return records, counts
        power = channel.signal_power(updates)
        if channel.options.over_the_air:
            if channel.join_sum(round_, client, power):
                return records, {}  # The sum gets the noise.
        elif draw := channel.draw(round_, client, power):
            return add_noise(records, draw, channel.exact), counts
        raise Dropped("the uplink was in a deep fade")

    def close_round(self, round_: int) -> dict[str, float]:
        """Means over the clients, but for the number of outages."""
        parts: dict[str, list[tuple[float, int]]] = defaultdict(list)
        for metrics, clients in (channel.close_round(round_) for channel in self._distinct):
            for name, value in metrics.items():
                parts[name].append((value, clients))
        return {name: _combined(name, *zip(*pairs, strict=True)) for name, pairs in parts.items()}

    def _channel(self, direction: Direction, client: int) -> NoisyChannel | None:
        return self._channels.get((direction, id(self._settings.of_client(client))))

    def _reach(
        self, direction: Direction, client: int, records: Mapping[str, Arrays]
    ) -> tuple[NoisyChannel | None, dict[str, RecordCounts]]:
        """The channel is None unless some of the values get noise."""
        channel = self._channel(direction, client)
        counts = channel.reach(records) if channel else {}
        return channel if any(each.noisy_values for each in counts.values()) else None, counts


def _combined(name: str, values: tuple[float, ...], clients: tuple[int, ...]) -> float:
    return sum(values) if name.endswith(".outages") or len(values) == 1 else fmean(values, clients)
