"""The mean, the check of a strategy, the bundles and the keys, each alone."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.server import strategy as legacy
from flwr.serverapp import strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from pydantic import ValidationError

from testbed import FedBuff
from testbed.core.errors import InputError
from testbed.core.events.run import ClientBack, ClientLost
from testbed.core.nodes import SERVER
from testbed.core.outages import Outages
from testbed.core.settings import explain
from testbed.core.topology import Topology
from testbed.flower.averaging import AveragingCheck
from testbed.flower.edges import bundles
from testbed.flower.edges.mean import CannotAverage, mean_of, with_model
from testbed.flower.messages import assume_identity
from testbed.scenario import Scenario


def record(**values):
    return ArrayRecord({name: Array(np.asarray(each)) for name, each in values.items()})


def request():
    assume_identity(SERVER)
    return Message(RecordDict(), 1000, "train")


def reply(examples=1, metrics=None, config=None, **values):
    content = {"arrays": record(**values), "config": ConfigRecord(config)}
    content["metrics"] = MetricRecord({"num-examples": examples, **(metrics or {})})
    return Message(RecordDict(content), reply_to=request())


@given(st.data(), st.sampled_from(["f2", "f4", "f8", "i8", "?"]), arrays.array_shapes(min_dims=0))
def test_the_mean_is_flowers(data, dtype, shape):
    weights = data.draw(st.lists(st.integers(1, 1000), min_size=1, max_size=4))
    values = arrays.arrays(dtype, shape, elements=st.sampled_from([0, 1]))
    replies = [reply(weight, w=data.draw(values)) for weight in weights]
    ours = mean_of(dict(enumerate(replies)), pytest.fail)
    theirs = aggregate_arrayrecords([each.content for each in replies], "num-examples")
    assert ours["metrics"]["num-examples"] == sum(weights)
    assert ours["arrays"]["w"].dtype == theirs["w"].dtype
    tolerance = 2e-3 if dtype == "f2" else 1e-6
    np.testing.assert_allclose(ours["arrays"]["w"].numpy(), theirs["w"].numpy(), atol=tolerance)


def test_metrics_are_averaged_and_what_has_no_mean_is_named():
    left_out = []
    first = reply(1, {"loss": 4, "recall": [0.0, 4.0], "a": 1}, {"id": 1, "same": "x"}, w=[1.0])
    second = reply(3, {"loss": 0, "recall": [4.0, 4.0], "b": 1}, {"id": 2, "same": "x"}, w=[5.0])
    mean = mean_of({0: first, 1: second}, left_out.append)
    assert dict(mean["metrics"]) == {"num-examples": 4, "loss": 1, "recall": [3, 4]}
    assert dict(mean["config"]) == {"same": "x"}
    assert sorted(left_out) == ["config.id", "metrics.a", "metrics.b"]


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([{"w": np.frombuffer(b"tree", np.uint8)}], "holds bytes, as trees do"),
        ([{"w": [1.0]}, {"w": [1.0, 2.0]}], "clients 0 and 1 send arrays of other names or sizes"),
        ([{}], "holds no arrays"),
        ([{"w": [1.0], "examples": -1}], "'num-examples' is -1"),
        ([{"w": [1.0], "examples": np.nan}], "'num-examples' is nan"),
    ],
)
def test_replies_without_a_mean(replies, cause):
    with pytest.raises(CannotAverage, match=cause):
        mean_of({client: reply(**each) for client, each in enumerate(replies)}, pytest.fail)


def test_the_next_edge_round_changes_only_what_was_trained():
    sent = RecordDict({"model": record(body=[1.0], head=[1.0]), "anchor": record(head=[1.0])})
    (changed,) = with_model(sent, RecordDict({"model": record(head=[2.0])})).items()
    assert changed[0] == "model"
    assert [each.item() for each in changed[1].to_numpy_ndarrays()] == [1, 2]
    with pytest.raises(CannotAverage, match="which record is the model"):
        with_model(sent, RecordDict({"result": record(head=[2.0])}))
    with pytest.raises(CannotAverage, match="no record of the replies is a model"):
        with_model(sent, RecordDict({"model": record(logits=[2.0])}))


@given(
    st.lists(
        arrays.arrays(st.sampled_from(["f4", "i2"]), arrays.array_shapes(min_dims=0, min_side=0)),
        max_size=3,
    )
)
def test_answers_cross_a_backhaul_whole(values):
    replies = [([client], reply(w=each)) for client, each in enumerate(values)]
    parcel = bundles.bundle_answers(replies, [bundles.Missed(9, "late", True)])
    answers, missed = bundles.open_answers(parcel)
    assert missed == [bundles.Missed(9, "late", True)]
    got = [each.reply(parcel, request()).content["arrays"]["w"].data for each in answers]
    assert got == [each.content["arrays"]["w"].data for _, each in replies]


class Logging(strategy.FedProx):
    def configure_train(self, *arguments):
        return super().configure_train(*arguments)


class OwnMedian(strategy.FedAvg):
    def aggregate_train(self, server_round, replies):
        return None, None


class SavingKrum(strategy.Krum):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, replies)


class Wrapper:
    def __init__(self, inner):
        self.inner = inner


def notices_for(chosen):
    notices = []
    rounds = SimpleNamespace(notice=lambda topic, text: notices.append(text))
    AveragingCheck(rounds, "edges average", "Store.")(chosen)
    return notices


def test_strategies_that_take_the_mean_pass_and_unknown_ones_are_named():
    known = [strategy.FedAvg(), strategy.FedAdam(), strategy.FedAvgM(), Logging()]
    for chosen in [*known, legacy.FedAvg(), legacy.FedProx(proximal_mu=1)]:
        assert notices_for(chosen) == []
    assert "OwnMedian's own aggregation" in notices_for(OwnMedian())[0]
    assert "own loop" in notices_for(None)[0]


@pytest.mark.parametrize(
    "chosen",
    [
        strategy.FedMedian(),
        strategy.FedTrimmedAvg(),
        strategy.QFedAvg(0.1),
        strategy.FedXgbBagging(),
        strategy.FedAvg(weighted_by_key="tokens"),
        strategy.DifferentialPrivacyClientSideFixedClipping(strategy.FedAvg(), 1, 1, 2),
        SavingKrum(),
        Wrapper(strategy.Bulyan()),
        FedBuff(),
        legacy.Krum(),
        legacy.FaultTolerantFedAvg(),
        legacy.DifferentialPrivacyServerSideFixedClipping(legacy.FedAvg(), 1, 1, 2),
    ],
    ids=lambda chosen: type(chosen).__name__,
)
def test_strategies_that_need_each_update_are_refused(chosen):
    with pytest.raises(InputError, match=r"but edges average\. Store\."):
        notices_for(chosen)


def test_a_client_is_back_only_when_it_and_its_edge_are():
    outages = Outages(Topology(2, (2, 2, SERVER)))
    list(outages.lose(0, "crash", 5))
    assert [event.back_in for event in outages.lose(2, "crash", 3)] == [5, 3, 3]
    assert list(outages.regain(2))[1:] == [ClientLost(0, "crash", 5), ClientBack(1)]
    list(outages.lose(2, "fire", None))
    assert list(outages.regain(0)) == [ClientLost(0, "its edge is down: fire")]


@pytest.mark.parametrize(
    ("edge", "keys", "error"),
    [
        ({"aggregate": "relay"}, {}, "aggregate: 'relay' is not understood"),
        ({"rounds": 0}, {}, "rounds: should be greater"),
        ({"aggregate": "store", "rounds": 2}, {}, "rounds: a relay"),
        ({"aggregate": "store", "backhaul": {"codec": "nnc"}}, {}, "backhaul.codec: a relay"),
        ({"aggregate": False, "backhaul": {"transport": "tcp"}}, {}, "backhaul.transport: the"),
        ({"backhaul": {"transport": "udp"}}, {}, "backhaul.transport: udp does not"),
        ({"backhaul": {"transport": "tcp"}}, {"clock": "virtual"}, "backhaul.transport: tcp uses"),
        ({"backhaul": {"transport": "ideal"}}, {"clock": "virtual"}, "backhaul.transport: ideal"),
        ({"backhaul": {"mtu": 9000}}, {}, "backhaul.mtu: all"),
        ({"backhaul": {"los": 0.1}}, {}, "backhaul.los: unknown key. Did you mean 'loss'"),
        ({"backhaul": {"jitter": "1s"}}, {}, "backhaul.jitter: 1s is more"),
        ({"rounds": 2, "timeout": "5s"}, {"round_timeout": "10s"}, "timeout: a wait of 2 times"),
        ({}, {"weighting": "arrival"}, "aggregate: weighting: arrival needs"),
        ({"aggregate": False}, {"clock": "virtual", "transport": "ideal"}, "aggregate: transport"),
    ],
)
def test_bad_keys(edge, keys, error):
    with pytest.raises(ValidationError) as raised:
        Scenario.model_validate(
            {"app": "payload", "groups": {"a": {"share": 1, "edge": edge}}, **keys}
        )
    assert explain(raised.value)[0].startswith(f"groups.a.edge.{error}")
