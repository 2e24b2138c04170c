from testbed.core.events.learning import RoundEnded
from testbed.core.events.link import Counts, LinkCounters
from testbed.results.prometheus import RunMetrics
from tests.results.fabricate import draft


def totals_after(*events):
    metrics = RunMetrics(draft().resolve(), "run")
    for event in events:
        metrics.handle(event)
    return {each.name: sum(sample.value for sample in each.samples) for each in metrics.collect()}


def test_an_update_under_way_is_not_lost():
    totals = totals_after(RoundEnded(1, 0.0, 1.0, 1.0, 6, 2, {}, updates_open=3))
    assert (totals["testbed_updates_lost"], totals["testbed_updates_unfinished"]) == (1, 3)


def test_air_bytes_stand_beside_wire_bytes():
    totals = totals_after(LinkCounters(Counts(wire_bytes=900, air_bytes=600), Counts(), [], []))
    assert (totals["testbed_wire_bytes"], totals["testbed_air_bytes"]) == (900, 600)
