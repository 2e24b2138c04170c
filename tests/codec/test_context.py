"""What a codec is told in a run, and the codecs that depend on it."""

from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest

from testbed.codec.plain import HalfPrecision
from testbed.core.settings import BadKey
from testbed.message.settings import CodecSettings, MessageSettings, NoiseSettings
from testbed.message.state import ClientState
from tests.message.exchange import Cell, error, normal

MODEL = {"w": normal(0, 100, 200), "b": normal(1, 100)}


class Witness(HalfPrecision):
    seeded = True
    coded: ClassVar[list] = []
    decoded: ClassVar[list] = []

    def encode(self, arrays, context):
        turns = context.memory["turns"] = context.memory.get("turns", np.array(0)) + np.ones(1)
        self.coded.append((context.round, context.client, context.generator().random(), turns[0]))
        return HalfPrecision(self.options).encode(arrays, context)

    def decode(self, data, shapes, context):
        self.decoded.append((context.round, context.client, context.generator().random()))
        return super().decode(data, shapes, context)


def witnessed(seed):
    """Client 1 sits out round 2, and no client is a process."""
    Witness.coded.clear()
    Witness.decoded.clear()
    cell = Cell(5, seed, codec=f"{__name__}:Witness")
    for cell.round in (1, 2, 3):
        model = {"w": MODEL["w"] + normal(cell.round, 100, 200, scale=0.01)}
        asked = [client for client in range(5) if (cell.round, client) != (2, 1)]
        for client, request in cell.send({"model": model}, asked).items():
            reply = cell.answer(
                client, request, lambda got: {"model": {"w": got["model"]["w"] * 1.1}}
            )
            cell.server.unpack(reply)
            cell.clients[client].state = ClientState.from_bytes(
                cell.clients[client].state.to_bytes()
            )
    return list(Witness.coded), list(Witness.decoded)


def test_both_ends_get_the_same_round_client_and_draws():
    coded, decoded = witnessed(seed=1)
    assert {each[:3] for each in coded} == set(decoded)
    assert len({draw for _, _, draw, _ in coded}) == len(coded) == 3 + 14
    assert witnessed(seed=1)[0] == coded
    assert not {each[2] for each in witnessed(seed=2)[0]} & {each[2] for each in coded}


def test_each_sender_has_a_memory_of_its_own():
    coded, _ = witnessed(seed=1)
    turns = {client: count for round_, client, _, count in coded if round_ == 3}
    assert turns == {None: 3, 0: 3, 1: 2, 2: 3, 3: 3, 4: 3}


def test_eden_stays_unbiased_through_lost_packets_and_leaves_the_model_whole():
    cell, change = Cell(codec={"name": "eden", "bits": 4}, missing="keep"), normal(2, 100, 200)

    def train(given):
        np.testing.assert_array_equal(given["model"]["w"], MODEL["w"])
        return {"model": given["model"] | {"w": given["model"]["w"] + change / 10}}

    replies = [cell.exchange({"model": MODEL}, train, up_loss=0.3)[1] for _ in range(40)]
    changes = [10 * (reply["model"]["w"] - MODEL["w"]) for reply in replies]
    single = np.mean([error(each, change) for each in changes])
    assert 0.3 < single < 0.9 and error(np.mean(changes, axis=0), change) < 1.2 * single / 40
    assert cell.share("uplink") < 0.13


def test_eden_is_not_rescaled_twice():
    udp = SimpleNamespace(
        name="udp",
        plugin=SimpleNamespace(reliable=False),
        options=SimpleNamespace(missing="rescale"),
    )
    with pytest.raises(BadKey, match="missing: keep"):
        MessageSettings.of(CodecSettings(name="eden"), NoiseSettings(), udp, rounds=1)


@pytest.mark.parametrize("name", ["qsgd", "rlgamma", "sign", "eden", "powersgd"])
def test_a_federation_converges_with_the_codec_both_ways(name):
    cell, goal, model = Cell(4, codec=name), normal(3, 8, 40), {"w": normal(4, 8, 40)}

    def train(given):
        return {"model": {"w": given["model"]["w"] + (goal - given["model"]["w"]) / 4}}

    for cell.round in range(1, 41):
        requests = cell.send({"model": model})
        replies = [cell.server.unpack(cell.answer(c, each, train)) for c, each in requests.items()]
        model = {"w": np.mean([reply.records["model"]["w"] for reply in replies], axis=0)}
    assert error(model["w"], goal) < 0.01


@pytest.mark.parametrize("missing", [None, "keep"])
def test_an_update_does_not_repeat_the_names_of_the_model(missing):
    sizes = []
    for length in (1, 40):
        names = [np.random.default_rng(n).bytes(length).hex() + str(n) for n in range(10)]
        model = {name: normal(n, 8, 8) for n, name in enumerate(names)}
        step = {name: normal(n + 10, 8, 8, scale=0.01) for n, name in enumerate(names)}
        cell = Cell(codec="fp16", missing=missing)
        _, got = cell.exchange({"model": model}, lambda _, step=step: {"step": step})
        assert list(got["step"]) == names and error(got["step"][names[3]], step[names[3]]) < 1e-6
        sizes.append(cell.sizes[-1][2])
    assert sizes[0] == sizes[1] < 2 * 640 + 60
