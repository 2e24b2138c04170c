"""Distributions, folders of traces and populations, as a scenario reads them."""

import csv
import math
import statistics

import pytest
from scipy import stats

from testbed.core.errors import InputError
from testbed.results.population import write_population
from testbed.scenario import Draft

MIXED = {
    "clients": 12,
    "compute": {"lognormal": {"median": "2s", "sigma": 0.5}},
    "codec": {"name": "topk", "downlink": "none"},
    "noise": "awgn",
    "energy": {"profile": {"choice": ["lte", "wifi"]}, "compute": {"uniform": ["500mW", "3W"]}},
    "link": {
        "rate": {"uniform": ["500kbit", "10Mbit"]},
        "downlink": {"rate": "50Mbit", "delay": {"choice": ["10ms", "50ms"]}},
    },
    "config": {"local-steps": {"uniform": [1, 5]}},
    "node_config": {"path": "data/{client}", "sum": "=1+1", "id": {"choice": ["007", "7", "1,5"]}},
    "availability": {"mean_on": {"exponential": {"mean": "1h", "min": "1s"}}, "mean_off": "1min"},
    "groups": {
        "weak": {
            "share": "30%",
            "codec": {"keep": "0.5%"},
            "noise": {"snr": "-3dB"},
            "config": {"batch-size": 1},
            "link": {"schedule": [{"at": {"uniform": ["1s", "9s"]}, "loss": "100%"}]},
        },
        "=driving": {
            "share": "30%",
            "link": {
                "uplink": {"trace": "traces"},
                "traffic": {"rate": {"uniform": ["1kbit", "9kbit"]}},
            },
            "codec": "fp16",
            "availability": [["1s", {"uniform": ["2s", "9s"]}]],
            "faults": {"crash": {"uniform": [2, 5]}},
        },
    },
}


def resolve(folder, **keys):
    return Draft({"app": "convex", "clock": "virtual", **keys}, "s.yaml", folder).resolve()


def refusal(folder, **keys):
    with pytest.raises(InputError) as raised:
        resolve(folder, **keys)
    return str(raised.value)


def in_effect(scenario):
    """The devices, without the rate that a trace has taken the place of."""
    return [
        vars(device)
        | {"link": [vars(each) | {"rate": each.mean_rate} for each in device.link.phases()]}
        for device in scenario.devices()
    ]


def write_traces(folder):
    (folder / "traces").mkdir()
    (folder / "traces" / "README.md").write_text("Recorded on a tram.")
    for number in range(1, 4):
        rows = "".join(f"{second},{number}\n" for second in range(100))
        (folder / "traces" / f"{number}.csv").write_text(f"time (s),rate (Mbit/s)\n{rows}")


@pytest.mark.parametrize(
    ("written", "law"),
    [
        ({"uniform": ["500ms", "2s"]}, stats.uniform(0.5, 1.5)),
        ({"loguniform": ["10ms", "1min"]}, stats.loguniform(0.01, 60)),
        ({"lognormal": {"median": "2s", "sigma": 0.5}}, stats.lognorm(0.5, scale=2)),
        ({"exponential": {"mean": "3s"}}, stats.expon(scale=3)),
        ({"normal": {"mean": "1s", "std": "500ms", "min": 0}}, stats.truncnorm(-2, 99, 1, 0.5)),
    ],
)
def test_draws_follow_their_law(tmp_path, written, law):
    times = [each.compute for each in resolve(tmp_path, clients=1000, compute=written).devices()]
    assert stats.kstest(times, law.cdf).pvalue > 0.001


def test_whole_numbers_and_weights_get_their_shares(tmp_path):
    devices = resolve(
        tmp_path,
        clients=2000,
        config={"local-steps": {"uniform": [1, 4]}, "contraction": {"uniform": [1, 4]}},
        link={"choice": {"values": ["lte", "3g"], "weights": ["70%", "30%"]}},
    ).devices()
    steps = [each.config["local-steps"] for each in devices]
    assert [steps.count(n) for n in range(1, 5)] == pytest.approx([500] * 4, abs=64)
    assert len({each.config["contraction"] for each in devices}) > 1900  # Its default is a float.
    on_lte = statistics.fmean(each.link.uplink.rate == 12e6 for each in devices)
    assert on_lte == pytest.approx(0.7, abs=3.3 * math.sqrt(0.21 / 2000))


def test_a_draw_depends_on_the_seed_and_on_nothing_else(tmp_path):
    def times(**keys):
        scenario = resolve(tmp_path, compute={"uniform": ["1s", "9s"]}, **{"clients": 4} | keys)
        return [device.compute for device in scenario.devices()[:4]]

    assert times() == times(clients=9, link={"delay": {"uniform": ["1s", "9s"]}}) != times(seed=1)


def test_each_client_draws_a_trace_and_an_offset(tmp_path):
    write_traces(tmp_path)
    scenario = resolve(tmp_path, clients=300, link={"trace": "traces"})
    traces = [device.link.uplink.trace for device in scenario.devices()]
    assert {trace.file.name for trace in traces} == {"1.csv", "2.csv", "3.csv"}
    assert all(trace.recording.mean_rate == int(trace.file.stem) * 1e6 for trace in traces)
    assert stats.kstest([trace.offset for trace in traces], "uniform", (0, 100)).pvalue > 0.001
    fixed = resolve(tmp_path, link={"trace": {"file": "traces", "offset": "5s"}})
    assert [device.link.uplink.trace.offset for device in fixed.devices()] == [5, 5]


def test_the_written_scenario_and_population_each_give_the_same_clients(tmp_path):
    write_traces(tmp_path)
    scenario = resolve(tmp_path, **MIXED)
    assert (
        Draft(scenario.written(), "s", tmp_path / "traces").resolve().devices()
        == scenario.devices()
    )
    write_population(scenario, file := tmp_path / "population.csv")
    assert in_effect(resolve(tmp_path, **MIXED, seed=5, population=file)) == in_effect(scenario)
    alone = resolve(tmp_path, population=file, node_config={"sum": "=1+1"})
    assert in_effect(alone) == in_effect(scenario)
    with file.open(newline="") as stream:
        header, *rows = csv.reader(stream)
    assert {"client", "group", "compute", "link.uplink.rate", "codec.keep"} < {*header}
    assert "link.loss" not in header  # Or it would defeat a sweep over the loss.
    assert not any(cell.startswith(("=", "-")) for row in rows for cell in row)


def test_a_key_that_was_drawn_has_a_column_though_all_drew_alike(tmp_path):
    write_population(resolve(tmp_path, link={"choice": ["lte"]}), file := tmp_path / "p.csv")
    assert file.read_text().splitlines()[:2] == [
        "client,group,link.delay,link.rate",
        "0,,35ms,12Mbit",
    ]


def test_a_group_lies_over_a_draw_and_a_row_over_both(tmp_path):
    (tmp_path / "p.csv").write_text("client,group,link.uplink.rate\n0,,\n1,a,\n2,a,3Mbit\n")
    link, groups = {"rate": {"uniform": ["8Mbit", "9Mbit"]}}, {"a": {"link": {"rate": "1Mbit"}}}
    devices = resolve(tmp_path, population="p.csv", link=link, groups=groups).devices()
    rates = [(each.link.uplink.rate / 1e6, each.link.downlink.rate / 1e6) for each in devices]
    assert 8 < rates[0][0] == rates[0][1] < 9
    assert rates[1:] == [(1, 1), (3, 1)]


def test_a_key_that_every_row_overrides_is_known_to_have_no_effect(tmp_path):
    (tmp_path / "p.csv").write_text("compute,link.loss,link.delay\n1s,1%,\n1s,2%,5ms\n")
    scenario = resolve(tmp_path, population="p.csv", link={"loss": "9%", "delay": "1s"})
    assert scenario.layers.overridden() == ["link.loss"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffclient;compute;link.loss\r\n0;1,5s;0,25\r\n\r\n1;2s;10%\r\n;;\r\n",
        'Our devices,,\n\nClient,Compute (s),link.loss\n1,2,0.1\n0,"1,5",25 %\n',
        "compute\tlink.loss [%]\t# notes\n1500 ms\t25\told\n2s\t10\t\n",
        ",client,compute,link.loss\n0,0.0,1.5s,0.25\n1,1.0,2s,0.1\n",
    ],
)
def test_a_population_reads_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    devices = resolve(tmp_path, population="p.csv").devices()
    assert [(each.compute, each.link.uplink.loss) for each in devices] == [(1.5, 0.25), (2, 0.1)]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("client,compute\n0,1s\n1,1s\n1,2s\n", {}, "line 4: client 1 is in line 3 too"),
        ("client,compute\n0,1s\n2,1s\n", {}, "line 3: this is client 2, and client 1 has no row"),
        ("client,compute\n0,1s\n", {"clients": 2}, "line 2: the rows end here, and client 1"),
        ("client,compute\n0,1s\n1,1s\n", {"clients": 1}, "line 3: there is no client 1"),
        ("client,compute\n0,1s\n1,7\n", {}, "line 3: compute: 7 has no unit"),
        ("client,compute\n0,1,5s\n", {}, "line 2: '5s' has no header"),
        ("client;compute\n0;1.500ms\n", {}, "line 2: '1.500ms' may have a thousands separator"),
        (
            "client,rate\n0,1Mbit\n",
            {},
            "line 1: 'rate' is no key of a client. Did you mean 'link.r",
        ),
        ("client,link.rat\n0,1Mbit\n", {}, "line 2: link.rat: unknown key. Did you mean 'rate'?"),
        ("client,config.steps\n0,1\n", {}, "line 2: config.steps: the app has no such setting"),
        ("client,group\n0,wek\n", {"groups": {"weak": {}}}, "line 2: there is no group 'wek'"),
        ('client,node_config.labels\n0,"1,2"\n', {}, "line 2: '1,2' may be a number or a list"),
        ("client,link.mtu\n0,500\n", {}, "line 1: link.mtu: it is the same for all clients"),
    ],
)
def test_a_bad_population_names_the_line(tmp_path, text, keys, message):
    (tmp_path / "p.csv").write_text(text)
    assert f"p.csv, {message}" in refusal(tmp_path, population="p.csv", **keys)


def test_whole_numbers_may_be_written_as_pandas_does_beside_blanks(tmp_path):
    (tmp_path / "p.csv").write_text("client,faults.join\n0,2.0\n1,\n")
    assert [each.faults.join for each in resolve(tmp_path, population="p.csv").devices()] == [2, 1]


def test_positions_can_be_drawn_in_a_square_around_the_mast(tmp_path):
    side = {"uniform": [-20, 20]}
    devices = resolve(tmp_path, clients=50, radio={"position": [side, side]}).devices()
    assert len({each.radio.position for each in devices}) > 40


def test_a_share_between_0_and_1_is_drawn_as_a_fraction(tmp_path):
    loss = {"normal": {"mean": 0, "std": 1, "min": 0, "max": 1}}
    devices = resolve(tmp_path, clients=20, link={"loss": loss}).devices()
    assert all(0 < each.link.uplink.loss < 1 for each in devices)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"compute": {"uniform": ["2s", "1s"]}}, "compute.uniform: 2s is more than 1s"),
        ({"compute": {"uniform": ["2s", "1Mbit"]}}, "compute.uniform: 1Mbit is not in s"),
        ({"compute": {"lognormal": {"mean": "2s"}}}, "compute.lognormal.mean: unknown key"),
        ({"compute": {"lognormel": {"median": "2s"}}}, "Did you mean 'lognormal'?"),
        ({"link": {"rate": {"uniform": [1, 9]}}}, "link.rate: 5 has no unit"),
        ({"link": {"rate": {"unifrom": ["1Mbit", "9Mbit"]}}}, "Did you mean 'uniform'?"),
        ({"cell": {"rate": {"uniform": ["1Mbit", "9Mbit"]}}}, "cell.rate: it is the same for all"),
        (
            {"compute": {"normal": {"mean": "1s", "std": "9s"}}, "clients": 9},
            "with its min and max",
        ),
        ({"groups": {"a": {"share": 1, "codec": {"ratio": "1%"}}}}, "groups.a.codec.ratio: the sc"),
        ({"groups": {"a": {"share": 1, "config": {"x": 1}}}}, "groups.a.config.x: the app has no"),
        ({"groups": {"a": {"share": 1, "codec": "topk"}}, "transport": "udp"}, "groups.a.codec: "),
        ({"availability": [["5s", "2s"]]}, "availability.windows.0: it must end after it starts"),
        ({"availability": {"mean_on": "5s"}}, "availability: give either windows"),
    ],
)
def test_a_bad_difference_names_the_key(tmp_path, keys, message):
    assert message in refusal(tmp_path, **keys)
