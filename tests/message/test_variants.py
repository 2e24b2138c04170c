"""Clients whose codecs and noises differ, served by one server."""

import numpy as np
import pytest

from testbed.message.client import ClientEndpoint
from testbed.message.settings import MessageSettings
from testbed.message.variants import ServerEndpoints
from testbed.scenario import Scenario
from tests.message.exchange import Cell, error, normal

MODEL = {"model": {"w": normal(0, 64, 64)}}
STEP = normal(1, 64, 64, scale=0.1)


def cell_of(**keys):
    scenario = Scenario.model_validate({"app": "convex", "clients": 3, **keys})
    cell = Cell()
    settings = MessageSettings.model_validate(scenario.messages.written())
    cell.server = ServerEndpoints(settings, seed=0)
    cell.clients = [ClientEndpoint(settings.of_client(client)) for client in range(3)]
    return cell


def play(cell):
    """For each client: the error of its update, and its bytes down and up."""
    deliveries, outcomes = cell.send(MODEL), []
    for client in range(3):
        reply = cell.answer(
            client, deliveries[client], lambda r: {"model": {"w": r["model"]["w"] + STEP}}
        )
        update = cell.server.unpack(reply).records["model"]["w"] - MODEL["model"]["w"]
        outcomes.append((error(update, STEP), len(deliveries[client].shared), len(reply.shared)))
    return outcomes


def test_each_client_is_coded_as_a_scenario_of_its_own_would_code_it():
    codecs = [{"name": "topk", "keep": "20%"}, {"name": "topk", "keep": "2%"}, "none"]
    groups = {
        "a": {"clients": [1], "codec": {"keep": "2%"}},
        "b": {"clients": [2], "codec": "none"},
    }
    mixed = play(cell_of(codec=codecs[0], groups=groups))
    assert mixed == [play(cell_of(codec=codec))[client] for client, codec in enumerate(codecs)]
    assert mixed[1][2] < mixed[0][2] / 4 < mixed[2][2] / 8


def test_clients_that_differ_only_on_the_uplink_share_one_broadcast():
    groups = {"a": {"clients": [1], "codec": {"uplink": "sign"}, "noise": {"uplink": "awgn"}}}
    cell = cell_of(codec="fp16", groups=groups)
    deliveries = cell.send(MODEL)
    assert len(cell.server._endpoints) == 1
    assert len({delivery.shared for delivery in deliveries.values()}) == 1


def test_each_client_gets_its_own_snr_and_the_round_their_mean():
    groups = {
        "a": {"clients": [1], "noise": {"snr": "10dB"}},
        "b": {"clients": [2], "noise": "none"},
    }
    cell = cell_of(noise={"uplink": {"name": "awgn", "snr": "30dB"}}, groups=groups)
    powers = [outcome[0] * np.mean(STEP**2) for outcome in play(cell)]
    assert powers == pytest.approx([1e-3, 1e-1, 0], rel=0.1, abs=1e-9)
    assert cell.server.noise.close_round(1)["noise.uplink.snr_db"] == pytest.approx(20)
