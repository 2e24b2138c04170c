from collections import Counter

import pytest

from testbed.core.errors import InputError
from testbed.scenario import read
from testbed.scenario.faults import Faults


def devices(groups, *sets):
    return read("quickstart", sets).with_value("groups", groups).resolve().devices()


def test_a_group_overrides_only_what_it_names():
    groups = {"edge": {"clients": [1], "link": {"uplink": {"loss": "60%"}}, "compute": "4s"}}
    plain, edge, *_ = devices(groups, "compute=2s")
    assert (plain.group, plain.compute, plain.link.uplink.loss) == (None, 2, 0.3)
    assert (edge.group, edge.compute, edge.link.uplink.loss) == ("edge", 4, 0.6)
    assert edge.link.downlink == plain.link.downlink


def test_shares_are_drawn_by_the_seed_from_unlisted_clients():
    groups = {"edge": {"share": "30%"}, "car": {"clients": [0]}}
    first, again, other = (
        [device.group for device in devices(groups, "clients=20", f"seed={seed}")]
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first[0] == "car"
    assert Counter(first) == {"edge": 6, "car": 1, None: 13}


def test_shares_that_add_up_cover_an_odd_number_of_clients():
    halves = {"a": {"share": 0.5}, "b": {"share": 0.5}}
    assert Counter(device.group for device in devices(halves, "clients=5")) == {"a": 3, "b": 2}


def test_an_override_of_one_group_leaves_all_members_in_place():
    draft = read("quickstart").with_value("groups", {"a": {"share": 0.5}, "b": {"share": 0.5}})
    changed = draft.with_value("groups.a.link.loss", 0.5)
    before, after = ([d.group for d in each.resolve().devices()] for each in (draft, changed))
    assert before == after


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": {"clients": [4]}}, "groups.a.clients: there is no client 4"),
        ({"a": {"clients": 2}}, "groups.a.clients: a bare 2 is ambiguous"),
        ({"a": {"clients": [1]}, "b": {"clients": [1]}}, "groups.b.clients: .*'a' too"),
        ({"a": {"share": 0.8}, "b": {"share": 0.8}}, "groups.b.share: .*more than 4"),
        ({"a": {"share": "1%"}}, "groups.a.share: .*none of 4"),
        ({"a": {"compute": "1s"}}, "groups.a: give either"),
    ],
)
def test_refusals(groups, message):
    with pytest.raises(InputError, match=message):
        devices(groups)


@pytest.mark.parametrize(
    ("faults", "presence"),
    [
        ({}, "111111"),
        ({"join": 3}, "001111"),
        ({"crash": 1}, "000000"),
        ({"crash": 3, "restart": 5}, "110011"),
        ({"crash": 3, "restart": 3}, "111111"),
        ({"join": 2, "crash": [3, 6], "restart": [4]}, "010110"),
    ],
)
def test_presence(faults, presence):
    assert "".join(str(int(Faults(**faults).present_in(n))) for n in range(1, 7)) == presence
