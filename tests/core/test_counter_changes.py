import msgspec
from hypothesis import given
from hypothesis import strategies as st

from testbed.core.counter_changes import changes, with_changes
from testbed.core.events.link import AirTime, CountersChanged, Counts, LinkCounters

COLUMN = st.lists(st.integers(0, 2), min_size=6, max_size=6)


def counters(up, down, radio):
    times = AirTime(*([float(n) for n in up] for _ in AirTime.__struct_fields__)) if radio else None
    return LinkCounters(Counts(sum(up)), Counts(), [*map(Counts, up)], [*map(Counts, down)], times)


@given(COLUMN, COLUMN, COLUMN, st.booleans())
def test_the_changes_give_the_counters_back_and_name_no_idle_node(first, second, down, radio):
    before, now = counters(first, down, radio), counters(second, down, radio)
    sent = msgspec.msgpack.encode(changes(before, now))
    changed = msgspec.msgpack.decode(sent, type=CountersChanged)
    assert with_changes(before, changed) == now and before == counters(first, down, radio)
    assert not changed.client_downlinks
    assert all(first[node] != second[node] for node in changed.client_uplinks)
