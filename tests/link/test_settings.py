import pytest
from pydantic import ValidationError

from testbed.core.settings import BadKey, explain
from testbed.link.profiles import PROFILES
from testbed.link.settings import Cell, ClientLink, Link, resolve
from tests.support import ROOT


def resolved(link, override=None):
    return resolve(Link.model_validate(link), override and Link.model_validate(override))


def complaint(read, *written):
    with pytest.raises(ValueError) as caught:
        read(*written)
    if isinstance(caught.value, BadKey):
        return f"{caught.value.key}: {caught.value}"
    assert isinstance(caught.value, ValidationError)
    return explain(caught.value)[0]


def test_the_defaults_are_the_contracts():
    lane = resolved({}).uplink
    assert (lane.rate, lane.loss, lane.delay, lane.queue_bytes(1500)) == (100e6, 0, 0, 1_250_000)


def test_each_layer_overrides_the_one_before():
    link = {"profile": "3G", "loss": "5%", "delay": "1ms", "uplink": {"loss": 0.1, "delay": "2ms"}}
    up, down = (
        (got := resolved(link, {"loss": 0.6, "downlink": {"rate": "1MB/s"}})).uplink,
        got.downlink,
    )
    assert (up.rate, up.delay, up.loss) == (768e3, 0.002, 0.6)
    assert (down.rate, down.delay, down.loss) == (8e6, 0.001, 0.6)


def test_steps_build_on_each_other_and_on_the_group():
    steps = [{"at": "1s", "loss": 1}, {"at": "3s", "loss": 0, "uplink": {"rate": "1Mbit"}}]
    link = {"schedule": steps, "uplink": {"schedule": [{"at": "2s", "delay": "9ms"}]}}
    got = resolved(link, {"rate": "5Mbit"})
    assert [(p.at, p.loss, p.delay, p.rate) for p in got.uplink.schedule] == [
        (1, 1, 0, 5e6),
        (2, 1, 0.009, 5e6),
        (3, 0, 0.009, 1e6),
    ]
    assert [phase.rate for phase in got.downlink.schedule] == [5e6, 5e6]
    assert resolved(link, {"schedule": []}).uplink.schedule == []


def test_a_trace_and_a_rate_replace_each_other(tmp_path):
    (file := tmp_path / "log").write_text("1 3\n2 5\n")
    assert resolved({"rate": "9Mbit"}, {"trace": str(file)}).uplink.mean_rate == 4e6
    assert resolved({"trace": str(file)}, {"rate": "9Mbit"}).uplink.mean_rate == 9e6
    assert resolved({"downlink": {"trace": str(file)}}).files() == [file]


@pytest.mark.parametrize(
    "written",
    [
        *PROFILES,
        {"profile": "nb-iot", "loss": "5%", "rate": "1Mbit", "mtu": 576},
        {"loss": 0.3, "burst": "2.5 packets", "queue": "64KiB", "delay": "3ms", "reorder": 0.1},
        {"delay": "3ms", "jitter": "1ms", "reorder": True, "burst": "50 ms", "queue": "9 pkts"},
    ],
)
def test_a_link_as_written_out_means_the_same(written):
    link = Link.model_validate(written)
    again = Link.model_validate(link.with_defaults().written())
    assert resolve(again).written() == resolve(link).written()
    assert ClientLink.model_validate(resolve(link).written()).written() == resolve(link).written()


def test_a_written_out_profile_still_yields_to_a_rate():
    written = Link.model_validate("3g").with_defaults().written()
    assert written["profile"]["uplink"] == {"rate": "768kbit"}
    assert resolved({**written, "rate": "5Mbit"}).uplink.rate == 5e6


def test_the_manual_gives_every_profile():
    manual = (ROOT / "docs/reference/links.md").read_text()
    for name, figures in PROFILES.items():
        cells = (figures["downlink"]["rate"], figures["uplink"]["rate"], figures["delay"])
        assert f"| `{name}` | {' | '.join(cells)} |" in manual


@pytest.mark.parametrize(
    ("link", "words"),
    [
        ({"loss": "90%", "burst": "2 packets"}, ["burst: no two-state", "at least 9 packets"]),
        ({"loss": "100%", "burst": "5ms"}, ["burst: ", "never ends"]),
        ({"burst": 2, "schedule": [{"at": "4s", "loss": 0.7}]}, ["from 4s", "2.34 packets"]),
        ({"burst": "0.5 packets"}, ["burst: ", "at least 1 packet"]),
        ({"jitter": "2ms"}, ["jitter: ", "Raise the delay"]),
        ({"reorder": True, "delay": "1ms"}, ["reorder: ", "needs a jitter"]),
        ({"reorder": "5%"}, ["reorder: ", "has none"]),
        ({"queue": 100}, ["queue: ", "100ms"]),
        ({"rate": "0Mbit"}, ["rate: ", "loss: 100%"]),
        ({"mtu": 40}, ["mtu: ", "256"]),
        ({"uplink": {"mtu": 600}}, ["uplink.mtu: unknown key"]),
        ({"schedule": [{"at": "2s"}, {"at": "1s"}]}, ["schedule.1.at: ", "order of time"]),
        ({"schedule": [{"loss": 1}]}, ["schedule.0.at: ", "required"]),
        ("ltee", ["profile: ", "Did you mean 'lte'"]),
        ({"trace": "absent.down"}, ["trace.file: there is no file"]),
    ],
)
def test_a_bad_link_gets_the_key_and_the_mend(link, words):
    message = complaint(resolved, link)
    assert all(word in message for word in words), message


def test_a_group_cannot_have_its_own_mtu():
    assert "mtu: all clients share" in complaint(resolved, {}, {"mtu": 600})


def test_a_cell_may_limit_one_direction():
    cell = Cell.model_validate({"background": "2Mbit", "uplink": {"rate": "10Mbit"}})
    assert (cell.toward("uplink").rate, cell.toward("downlink")) == (8e6, None)


@pytest.mark.parametrize(
    ("cell", "start"), [({}, "rate: "), ({"rate": "1Mbit", "background": "100%"}, "background: ")]
)
def test_a_cell_without_capacity_is_refused(cell, start):
    assert complaint(Cell.model_validate, cell).startswith(start)
