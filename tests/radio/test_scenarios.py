"""`radio` as a user writes it, and whole runs."""

import re

import numpy as np
import pytest

from testbed.core.errors import InputError
from testbed.link.radio.track_files import read_tracks
from testbed.scenario import Draft
from tests.radio.cells import STEADY, shannon
from tests.support import ROOT, Run, call_testbed, run_testbed

FCD = """<?xml version="1.0" encoding="UTF-8"?>
<fcd-export>
    <timestep time="10.00"/>
    <timestep time="11.00">
        <vehicle id="bus" x="5.10" y="-1.60" angle="90.00" speed="0.00"/>
    </timestep>
    <timestep time="12.50">
        <vehicle id="bus" x="25.00" y="-1.60" angle="90.00" speed="13.00"/>
        <person id="walker" x="100.00" y="50.00"/>
    </timestep>
</fcd-export>
"""
POINTS = [[0, 10.5, -20], [1.5, 30, -20.25]]


def resolve(folder=ROOT, **keys):
    return Draft({"app": "payload", **keys}, "the test", folder).resolve()


def far(**radio):
    return {"far": {"clients": [0], "radio": radio}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"radio": {"power": 23}}, "radio.power: 23 has no unit. Write 23dBm"),
        ({"radio": {"power": "23dB"}}, "radio.power: 'dB' is not a unit of power. Use dBm"),
        ({"radio": {"speed": 3}}, "radio.speed: 3 has no unit. Write it like 3km/h"),
        ({"radio": {"bandwidth": "20Mbit"}}, "radio.bandwidth: 'Mbit' is not a unit for this"),
        ({"radio": {"bandwidth": "400MHz"}}, "radio.bandwidth: 400MHz makes 1000 resource blocks"),
        ({"radio": {"model": "inh", "radius": "500m"}}, "radio.radius: 500m from the base station"),
        ({"radio": "uma", "groups": far(distance="6km")}, "groups.far.radio.distance: 6000m from"),
        ({"radio": {"distance": "5m"}}, "Stay within 10m to 5000m"),
        ({"radio": {"position": [1]}}, "radio.position: [1] is no point"),
        ({"radio": {"position": [50, 1], "distance": "50m"}}, "radio.position: distance already"),
        ({"radio": {"tdd": "UD"}}, "radio.tdd: 'UD' is no TDD pattern"),
        (
            {"radio": "uma", "link": {"rate": "1Mbit"}},
            "link.rate: radio decides each client's rate",
        ),
        (
            {"radio": "uma", "link": {"uplink": {"rate": "1Mbit"}}},
            "link.uplink.rate: radio decides",
        ),
        ({"radio": "uma", "link": "lte"}, "link.profile: it has a rate"),
        ({"radio": "uma", "cell": {"rate": "1Mbit"}}, "cell: radio decides"),
        ({"radio": "uma", "emulator": "netem"}, "emulator: netem cannot emulate a radio"),
        ({"radio": "uma", "groups": far(rlc="um")}, "groups.far.radio.rlc: it is the same for the"),
        (
            {"groups": far(distance="50m")},
            "groups.far.radio: a group's radio changes the scenario's",
        ),
    ],
)
def test_bad_input_names_the_key_and_the_fix(keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve(**keys)


def test_a_written_scenario_means_the_same(tmp_path):
    (tmp_path / "cars.xml").write_text(FCD)
    groups = far(track={"file": "cars.xml", "id": "walker"}, power="100mW")
    groups["edge"] = {"clients": [1], "edge": True, "radio": {"model": "textbook"}}
    radio = {"tdd": "7:2", "shadowing": "5dB", "speed": {"uniform": ["1m/s", "15m/s"]}}
    first = resolve(tmp_path, clients=3, radio=radio, groups=groups)
    again = resolve(**first.written())
    assert again.network.radios == first.network.radios
    assert [radio.model for radio in first.network.radios.values()] == ["uma", "textbook", "uma"]
    assert first.network.radios[0].power == 20 and tmp_path / "cars.xml" in first.input_files()


@pytest.mark.parametrize(
    "text",
    [
        "time,x,y\n0,10.5,-20\n1.5,30,-20.25\n",
        "\ufeffDrive 1;;\r\n\r\nTime (s);X (m);Y (m)\r\n0;10,5;-20\r\n;;\r\n1,5;30;-20,25\r\n",
        '"y","note","x_km","t_ms"\n"-20",a,0.0105,7000\n"-20",a,0.0105,7000\n"-20.25",b,0.03,8500',
        "# time\tx\ty\n0\t10.5\t-20\n1.5\t30\t-20.25\n",
    ],
)
def test_a_track_as_it_is_saved_reads_the_same(tmp_path, text):
    (tmp_path / "track.csv").write_text(text, encoding="utf-8", newline="")
    assert read_tracks(tmp_path / "track.csv")[""] == pytest.approx(np.array(POINTS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "time,x,y\n0,0,0\n2,1,1\n1,2,2\n",
            "line 4: '1' comes after '2': time runs backwards. Sort",
        ),
        ("time,x,y\n0,0,0\n0,1,1\n", "line 3: '0' has two positions"),
        ("time,x,y\n0,0,0\n1,east,1\n", "line 3: 'east' is not a number"),
        ("time,x,y\n0,0,0\n1,5,5,1\n", "line 3: it has more fields than the header"),
        ("time,lat,lon\n0,52.5,13.4\n", "no row names the columns time, x and y"),
        ("time,x,y\n1700000000000,0,0\n", "line 2: '1700000000000' cannot be in seconds"),
        ("time,x,y\n", "it holds no position"),
        (FCD[:-30], "Give SUMO's whole --fcd-output file"),
        (FCD, "has 2 tracks, and 3 clients need one each"),
    ],
)
def test_a_bad_track_names_its_line(tmp_path, text, message):
    (tmp_path / "track").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        resolve(tmp_path, clients=3, radio={"track": "track"})


def test_a_textbook_run_gives_the_papers_times_and_joules(tmp_path):
    (tmp_path / "cars.xml").write_text(FCD)
    radio = {"model": "textbook", "bandwidth": "2MHz", "power": "10dBm", "rlc": "um"}
    groups = far(distance="450m") | {"bus": {"clients": [1], "radio": {"track": "cars.xml"}}}
    job = {"app": "payload", "clients": 4, "rounds": 2, "clock": "virtual", "compute": "1s"}
    run = run_testbed(tmp_path, **job, transport="ideal", radio=radio, groups=groups)
    sent = next(
        r for r in run.rows("transfers") if (r["client"], r["direction"]) == ("0", "uplink")
    )
    seconds = 8 * int(sent["payload_bytes"]) / shannon(450, 0.5e6, 10)
    row = run.rows("clients")[0]
    assert [float(sent["seconds"]), float(row["airtime_seconds"])] == pytest.approx([seconds] * 2)
    assert float(row["radio_joules"]) == pytest.approx(0.01 * seconds)
    assert run.rows("rounds")[0]["floor_seconds"] == ""
    assert run.summary["notices"] == ["radio.rlc had no effect with these settings."]
    bus = [(float(p["x"]), float(p["y"])) for p in run.rows("tracks") if p["client"] == "1"]
    assert (bus[0], bus[-1]) == ((5.1, -1.6), (25, -1.6))
    again = resolve(tmp_path, **job, seed=1, radio=radio, population=run.folder / "population.csv")
    assert [r.start for r in again.network.radios.values()][2:] == [
        r.start for r in resolve(**job, radio=radio).network.radios.values()
    ][2:]


def test_on_real_sockets_a_client_out_of_reach_is_an_outage(tmp_path):
    run = run_testbed(
        tmp_path,
        app="payload",
        rounds=1,
        config={"bytes": 200_000},
        transport="tcp",
        round_timeout="4s",
        radio=STEADY | {"bandwidth": "5MHz", "distance": "100m", "scheduler": "fdma"},
        groups=far(distance="5km", los=False),
    )
    assert [row["update"] for row in run.rows("clients")] == ["lost", "delivered"]
    assert any("Out of the radio's reach" in notice for notice in run.summary["notices"])
    uplink = next(r for r in run.summary["fidelity"]["links"] if r["client"] == 1)
    # Half of 11 resource blocks, of which each carries at most 1,067 bits.
    assert uplink["blocks"] > 8 * 200_000 / (6 * 1067) and uplink["radio_dropped"] == 0


def test_the_recipe(tmp_path):
    recipe = ROOT / "scenarios/radio-cell.yaml"
    done = call_testbed("run", recipe, "--set", "rounds=3", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    run = Run(tmp_path / "out", 0, done.stdout)
    cars = {row["client"] for row in run.rows("population") if row["group"] == "cars"}
    for client in cars:
        assert len({point["x"] for point in run.rows("tracks") if point["client"] == client}) > 5
    assert len(cars) == 3 and run.summary["updates"]["delivered"] > 12
