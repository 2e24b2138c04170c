"""References and error feedback under sampling, loss, delay, reordering and restarts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from testbed.message.client import ClientEndpoint
from testbed.message.parcel import OutOfStep
from testbed.message.state import ClientState
from tests.message.coarse import NAME as COARSE
from tests.message.exchange import Cell, echo, error, normal

SIZE, CLIENTS, STEP = 400, 3, 0.01
clients = st.integers(0, CLIENTS - 1)
picks = st.integers(0, 10)


def model(weights):
    return {"arrays": {"0": weights}}


def adding(update):
    return lambda given: model(given["arrays"]["0"] + update)


class Federation(RuleBasedStateMachine):
    @initialize(downlink=st.sampled_from([COARSE, COARSE, "fp16", "none"]))
    def start(self, downlink):
        options = {"downlink": downlink, "error_accumulation": "after"}
        self.cell = Cell(CLIENTS, codec={"name": COARSE, **options})
        self.weights = normal(0, SIZE)
        self.sent = {}
        self.requests, self.replies, self.waiting = [], [], set()
        self.may_be_out_of_step = set()
        self.updates = {}

    @rule(sample=st.sets(clients, min_size=1), moves=st.integers(0, 2))
    def send(self, sample, moves):
        if moves:
            self.weights = self.weights + normal(self.cell.message + 1, SIZE, scale=STEP)
        for client, delivery in self.cell.send(model(self.weights), sorted(sample)).items():
            self.requests.append((client, delivery))
            self.waiting.add((delivery.message, client))
        self.sent[self.cell.message] = self.weights

    @precondition(lambda self: self.requests)
    @rule(pick=picks)
    def request_arrives(self, pick):
        client, delivery = self.requests.pop(pick % len(self.requests))
        key = (delivery.message, client)
        self.may_be_out_of_step |= {(d.message, c) for c, d in self.requests if c == client}
        true = self.sent[delivery.message]

        def train(given):
            weights = given["arrays"]["0"]
            assert np.abs(weights - true).max() < 3 * STEP
            self.updates[key] = normal(1000 * delivery.message + client, SIZE, scale=STEP)
            return model(weights + self.updates[key])

        self.replies.append(self.cell.answer(client, delivery, train))

    @precondition(lambda self: self.replies)
    @rule(pick=picks)
    def reply_arrives(self, pick):
        reply = self.replies.pop(pick % len(self.replies))
        key = (reply.message, reply.sender)
        if key not in self.waiting:
            return
        self.waiting.remove(key)
        try:
            got = self.cell.server.unpack(reply).records["arrays"]["0"]
        except OutOfStep:
            assert key in self.may_be_out_of_step
            return
        assert np.abs(got - self.sent[reply.message] - self.updates[key]).max() < 3 * STEP

    @precondition(lambda self: self.waiting)
    @rule(pick=picks)
    def time_out(self, pick):
        key = sorted(self.waiting)[pick % len(self.waiting)]
        self.waiting.remove(key)
        self.cell.server.abandon(*key)

    @rule(client=clients)
    def restart(self, client):
        self.cell.clients[client] = ClientEndpoint(self.cell.settings)
        self.cell.server.forget(client)
        self.waiting = {key for key in self.waiting if key[1] != client}
        self.requests = [request for request in self.requests if request[0] != client]

    @rule(client=clients)
    def store_and_reload(self, client):
        endpoint = self.cell.clients[client]
        endpoint.state = ClientState.from_bytes(endpoint.state.to_bytes())

    @rule(sample=st.sets(clients, min_size=1), rounds=st.integers(1, 5))
    def clean_rounds(self, sample, rounds):
        for _ in range(rounds):
            self.send(sample, moves=1)
            for _ in sample:
                self.request_arrives(-1)
                self.reply_arrives(-1)


TestFederation = Federation.TestCase
TestFederation.settings = settings(max_examples=60, stateful_step_count=30)
FATES = st.lists(st.sampled_from(["used", "used", "request lost", "reply lost", "not sampled"]))


@settings(max_examples=40)
@given(FATES, st.booleans(), st.sampled_from(["before", "after"]))
def test_the_server_gets_the_sum_of_the_updates_that_it_used(fates, differences, timing):
    options = {"differences": differences, "error_accumulation": timing, "downlink": "none"}
    cell = Cell(2, codec={"name": COARSE, **options})
    weights, unpaid = normal(0, SIZE), np.zeros(SIZE)
    for round_, fate in enumerate(fates + ["used"] * 30, 1):
        update = normal(round_, SIZE, scale=STEP)
        client = int(fate == "not sampled")
        request = cell.send(model(weights), [client])[client]
        if fate != "request lost":
            reply = cell.answer(client, request, adding(update))
        if fate == "used":
            unpaid += update - (cell.server.unpack(reply).records["arrays"]["0"] - weights)
        cell.server.abandon(request.message, client)
    # Half a step of one message, however many there were.
    assert np.abs(unpaid).max() < (0.65 * STEP if differences else 0.65)


def test_without_accumulation_the_errors_add_up():
    cell = Cell(codec={"name": COARSE, "error_accumulation": False})
    weights, update = normal(0, SIZE), normal(1, SIZE, scale=STEP)
    total = sum(
        cell.exchange(model(weights), adding(update))[1]["arrays"]["0"] - weights for _ in range(30)
    )
    assert np.abs(total - 30 * update).max() > 10 * STEP


def test_training_can_start_from_the_error_while_evaluation_sees_the_model():
    cell = Cell(codec={"name": COARSE, "error_accumulation": "before", "downlink": "none"})
    weights, update = normal(0, SIZE), normal(1, SIZE, scale=STEP)
    merged = cell.exchange(model(weights), adding(update))[1]["arrays"]["0"]
    for kind, wanted in ("evaluate", merged), ("train", weights + update):
        request = cell.send(model(merged), kind=kind)[0]
        got = cell.clients[0].unpack(request).records["arrays"]["0"]
        np.testing.assert_allclose(got, wanted, atol=1e-6)


@pytest.mark.parametrize("timing", ["before", "after"])
def test_an_error_is_not_paid_twice_by_replies_that_overlap(timing):
    cell = Cell(codec={"name": COARSE, "error_accumulation": timing, "downlink": "none"})
    weights, update = normal(0, SIZE), normal(1, SIZE, scale=STEP)
    first = cell.exchange(model(weights), adding(update))[1]["arrays"]["0"] - weights
    requests = [cell.send(model(weights))[0] for _ in range(3)]
    replies = [cell.answer(0, request, echo) for request in requests]
    paid = sum(cell.server.unpack(r).records["arrays"]["0"] - weights for r in replies)
    assert error(paid, update - first) < 0.15


def test_the_downlink_error_does_not_grow():
    cell, weights, errors = Cell(codec=COARSE), normal(0, SIZE), []
    for round_ in range(1, 200):
        weights = weights + normal(round_, SIZE, scale=STEP)
        errors.append(np.abs(cell.exchange(model(weights), echo)[0]["arrays"]["0"] - weights).max())
    assert max(errors[5:]) < 0.7 * STEP


def play(cell, weights, sample):
    """One round. Returns the requests, and what each client was given."""
    cell.round += 1
    requests, seen = cell.send(model(weights), sample), {}
    for client, request in requests.items():
        reply = cell.answer(client, request, lambda g, c=client: seen.update({c: g}) or {})
        cell.server.unpack(reply)
    return requests, {client: given["arrays"]["0"] for client, given in seen.items()}


@pytest.mark.parametrize("missed, restart", [(0, False), (2, False), (2, True)])
def test_a_client_that_missed_a_few_rounds_rejoins_the_one_stream(missed, restart):
    cell, weights = Cell(4, codec=COARSE), normal(0, 4000)
    play(cell, weights, range(4))
    for round_ in range(1, missed + 1):
        weights = weights + normal(round_, 4000, scale=STEP)
        play(cell, weights, range(3))
    if restart:
        cell.restart(3)
    requests, given = play(cell, weights + normal(99, 4000, scale=STEP), range(4))
    assert len({request.shared for request in requests.values()}) == 1
    assert len(requests[0].own) < 100
    assert len(requests[3].own) < 100 + (missed + restart) * 4100
    assert np.array_equal(given[0], given[3])


def test_a_client_that_lacks_an_unchanged_record_gets_it_while_the_others_do_not():
    cell, weights = Cell(2, codec="topk"), normal(0, 4000)
    play(cell, weights, [0])
    requests, given = play(cell, weights, [0, 1])
    assert len(requests[0].shared) < 100
    assert all(np.array_equal(each, weights) for each in given.values())


def test_a_sampled_client_gets_one_residual_however_long_it_was_away():
    cell, weights = Cell(4, codec=COARSE), normal(0, 4000)
    play(cell, weights, range(4))
    for round_ in range(1, 31):
        weights = weights + normal(round_, 4000, scale=STEP)
        play(cell, weights, [0])
    _, given = play(cell, weights, [3])
    assert cell.sizes[-2][2] < 4200
    assert error(given[3] - normal(0, 4000), weights - normal(0, 4000)) < 0.15


def test_a_sparse_codec_gives_a_sampled_client_more_passes():
    cell, weights = Cell(4, codec="topk"), normal(0, 40_000)
    play(cell, weights, range(4))
    cell.round += 20
    change = normal(1, 40_000, scale=STEP)
    assert error(play(cell, weights + change, [3])[1][3] - weights, change) < 0.6


def test_the_servers_references_are_bounded_and_released():
    cell, weights = Cell(400, codec="fp16"), normal(0, SIZE)
    for client in [*range(400), 0]:
        weights = weights + normal(client + 1, SIZE, scale=STEP)
        assert error(play(cell, weights, [client])[1][client], weights) < 1e-6
        assert cell.server.references.nbytes <= 160 * weights.nbytes
    for client in range(400):
        cell.server.forget(client)
    assert cell.server.references.nbytes == 0


def test_a_client_that_lost_its_memory_unnoticed_misses_one_round():
    cell, weights = Cell(codec=COARSE), normal(0, SIZE)
    cell.exchange(model(weights), echo)
    cell.clients[0] = ClientEndpoint(cell.settings)
    with pytest.raises(OutOfStep):
        cell.exchange(model(weights + STEP), echo)
    assert error(cell.exchange(model(weights + STEP), echo)[0]["arrays"]["0"], weights) < 1e-3


@pytest.mark.parametrize(
    "codec", ["topk", "stc", "fedzip", {"name": "nnc", "error": 0.9}, {"name": "nnc", "qp": 0}]
)
@pytest.mark.parametrize("differences", [True, False])
def test_a_first_model_is_not_damaged(codec, differences):
    codec = {"name": codec} if isinstance(codec, str) else codec
    weights = normal(0, 100, 100, scale=0.05)
    cell = Cell(codec=codec | {"differences": differences})
    _, from_client = cell.exchange({}, lambda _: model(weights), model_wanted=True)
    from_server, _ = cell.exchange(model(weights), echo)
    assert error(from_client["arrays"]["0"], weights) < 1e-3
    assert error(from_server["arrays"]["0"], weights) < 1e-3


def test_a_model_sent_twice_does_not_flatter_the_ratio():
    def sizes(codec, names):
        cell, weights = Cell(codec=codec), normal(0, 4000)
        for round_ in range(1, 6):
            weights = weights + normal(round_, 4000, scale=STEP)
            for name in names if round_ > 1 else ["fit"]:
                cell.exchange({name: {"0": weights.copy()}}, lambda _: {})
        return np.sum([size[1:] for size in cell.sizes if size[0] == "downlink"], axis=0)

    once, twice = sizes(COARSE, ["fit"]), sizes(COARSE, ["evaluate", "fit"])
    assert twice[1] / twice[0] == pytest.approx(once[1] / once[0], rel=0.01)
    assert twice[0] == sizes("none", ["evaluate", "fit"])[1]
