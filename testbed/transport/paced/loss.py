"""How much a path loses, how bursty that is, and whether the sender is to blame."""

import math
from dataclasses import dataclass, replace

_USUAL_ARRIVALS = 1500
_RECENT_ARRIVALS = 48
_MOST_LOSS = 0.97
_SURELY_NO_OVERFLOW = 0.002
_WEIGHT_IN_A_QUEUE = 0.05
_WELL_FOUNDED = 50  # Arrivals. With fewer, even that weight would turn overflow into usual loss.
_LONGEST_FADE = 256  # Packets. Beyond this it is an outage, which says nothing about loss.


@dataclass
class Tally:
    """Counts in which old packets fade away as new ones arrive."""

    memory: float
    sent: float = 0.0
    arrived: float = 0.0
    gaps: float = 0.0

    def add(self, sent: float, arrived: float, gaps: float) -> None:
        kept = math.exp(-arrived / self.memory)
        self.sent = self.sent * kept + sent
        self.arrived = self.arrived * kept + arrived
        self.gaps = self.gaps * kept + gaps

    @property
    def loss(self) -> float:
        return min(max(1 - self.arrived / self.sent, 0), _MOST_LOSS) if self.sent else 0.0

    @property
    def burstiness(self) -> float:
        """The variance of a count of arrivals, over that for independent loss (Gilbert's model)."""
        fade_starts = (self.gaps + 1) / (self.arrived + 1)
        fade_ends = (self.gaps + 1) / (max(self.sent - self.arrived, 0) + 1)
        return max(2 / (fade_starts + fade_ends) - 1, 1.0)


class LossGauge:
    def __init__(self) -> None:
        self.usual = Tally(_USUAL_ARRIVALS, sent=1, arrived=1)
        self.recent = Tally(_RECENT_ARRIVALS)

    @property
    def proven_share(self) -> float:
        """Of the packets that arrive. It is low while few have been counted."""
        return self.usual.arrived / (self.usual.sent + 4)

    def add(self, sent: int, arrived: int, gaps: int, delay: float, harmless: bool) -> None:
        """Packets that met a queue count for little, since it may have overflowed."""
        if delay < _SURELY_NO_OVERFLOW:
            self.forget_recent()
        else:
            self.recent.add(sent, arrived, gaps)
        if sent - arrived > _LONGEST_FADE * max(gaps, 1):
            return
        is_plausible = self.usual.arrived < _WELL_FOUNDED or self.excess() < 1.5
        if delay < _SURELY_NO_OVERFLOW or (harmless and is_plausible):
            self.usual.add(sent, arrived, gaps)
        else:
            credible = min(sent, 3 * (arrived + 1) / (1 - self.usual.loss))
            weight = _WEIGHT_IN_A_QUEUE * min(self.usual.arrived / _WELL_FOUNDED, 1)
            self.usual.add(credible * weight, arrived * weight, gaps * weight)

    def excess(self) -> float:
        """Standard deviations by which recent loss in a queue exceeds the usual loss."""
        loss, recent = self.usual.loss, self.recent
        burstiness = max(self.usual.burstiness, recent.burstiness)
        variance = recent.sent * loss * (1 - loss) * burstiness
        variance += recent.sent**2 * max(loss * (1 - loss), 0.1) / self.usual.sent
        return (recent.sent * (1 - loss) - recent.arrived) / math.sqrt(variance + burstiness**2)

    def share_queued(self, sent: int, arrived: int) -> float:
        """The most of these packets that can have got into the queue, to judge by the arrivals."""
        loss = self.usual.loss
        spread = loss * self.usual.burstiness
        most = arrived + 2 * math.sqrt(max(arrived, 0) * spread) + 2 * spread
        return min(most / (sent * (1 - loss)), 1.0)

    def packets_for(self, arrivals: int, deviations: float) -> int:
        """How many to send, so that `arrivals` lie that far below the number expected."""
        loss = self.usual.loss
        share = 1 - loss
        doubt = 1 + min(arrivals / (self.usual.arrived + 1), 1)
        burstiness = min(self.usual.burstiness, 4)  # A margin for long fades costs too many bytes.
        spread = deviations * math.sqrt(loss * share * burstiness * doubt)
        root = (spread + math.sqrt(spread**2 + 4 * share * (arrivals - 0.5))) / (2 * share)
        return math.ceil(root**2)

    def adopt_recent(self) -> None:
        """What passed for overflow is the path's own loss, which has risen."""
        self.usual = replace(self.recent, memory=_USUAL_ARRIVALS)

    def forget_recent(self) -> None:
        self.recent = Tally(_RECENT_ARRIVALS)
