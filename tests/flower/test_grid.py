"""The Grid's rules, with the test in the part of the link and of the experiment."""

import time

import pytest
from flwr.app import ConfigRecord, Message, RecordDict

from testbed.core.errors import RunError
from testbed.core.events.learning import Notice, ReplyMissed, RoundEnded
from testbed.core.events.run import ClientLost
from testbed.flower import quorum
from testbed.flower.private import ErrorCode
from tests.flower.bench import A, B, Bench, C

UNAVAILABLE = ErrorCode.MESSAGE_UNAVAILABLE


@pytest.fixture
def bench():
    return Bench()


def test_a_client_s_second_message_waits_for_its_first_and_keeps_its_content(bench):
    config = ConfigRecord({"step": 1})
    bench.push(A, A, B, content=RecordDict({"config": config}))
    config["step"] = 2
    assert [request.client for request, _ in bench.sent] == [0, 1]
    bench.answer()
    second, content = bench.sent[-1]
    assert (second.client, second.envelope.turn, content["config"]["step"]) == (0, 2, 1)


def test_a_reply_between_two_rounds_counts_in_the_second(bench):
    bench.push(A)
    bench.between_rounds = bench.answer
    bench.push(B)
    bench.rounds.end()
    ended = bench.heard(RoundEnded)
    assert [(each.updates_expected, each.updates_delivered) for each in ended] == [(1, 0), (1, 1)]


def test_an_expired_request_is_cancelled_and_pulled_once_as_an_error(bench):
    ids = bench.push(A, ttl=0.001)
    time.sleep(0.002)
    (reply,) = bench.grid.pull_messages(ids)
    assert (reply.error.reason, reply.metadata.src_node_id) == ("no reply within 1ms", A)
    (again,) = bench.grid.pull_messages(ids)
    assert (again.error.code, again.metadata.reply_to_message_id) == (UNAVAILABLE, ids[0])
    assert bench.cancelled == [1]
    assert bench.exchanges.find(1, 0) is None
    assert bench.events[-1] == ReplyMissed(0, 1, "train", "no reply within 1ms", timed_out=True)


def test_late_replies_are_left_out_as_in_flower_and_never_fail_the_run(bench):
    messages = [Message(RecordDict(), node, "train") for node in (C, A, B)]
    assert bench.grid.send_and_receive(messages, timeout=0.001) == []
    bench.exchanges.finish()


def test_a_message_past_its_time_to_live_gets_an_error_as_in_flower(bench):
    messages = [Message(RecordDict(), node, "train", ttl=0.001) for node in (C, A)]
    replies = bench.grid.send_and_receive(messages, timeout=60)
    assert [(each.metadata.src_node_id, each.error.code) for each in replies] == [
        (A, UNAVAILABLE),
        (C, UNAVAILABLE),
    ]


def test_a_message_for_an_unknown_node_gets_no_id_and_no_reply_as_in_flower(bench):
    assert len(bench.push(A, 77)) == 1
    assert bench.grid.send_and_receive([Message(RecordDict(), 2000, "train")]) == []
    assert [request.client for request, _ in bench.sent] == [0]
    (notice,) = bench.heard(Notice)
    assert "no node 77" in notice.text


def test_errors_of_sampled_clients_add_up_until_one_succeeds(bench):
    for node, error in [(A, "bad"), (B, "bad"), (A, None), (C, "bad"), (A, "bad"), (B, "worse")]:
        bench.push(node)
        bench.answer(error)
    with pytest.raises(RunError, match=r"round 6 .*\nclient 0, client 2: bad\nclient 1: worse"):
        bench.push(A)


def test_a_run_whose_every_update_was_an_error_fails_at_its_end(bench):
    bench.push(A)
    bench.answer("bad")
    with pytest.raises(RunError, match="No update arrived"):
        bench.exchanges.finish()


def test_a_client_app_without_evaluate_gets_a_notice(bench):
    bench.push(A, B, C, kind="evaluate")
    for _ in range(3):
        bench.answer("ValueError: No evaluate function registered with name 'default'")
    bench.exchanges.finish()
    assert "has no such function" in bench.heard(Notice)[0].text


def test_a_loop_is_told_of_the_clients_of_the_round_that_it_will_start(bench):
    bench.exchanges.lose(ClientLost(1, "it died", back_in=1))
    bench.exchanges.lose(ClientLost(2, "it joins later", back_in=2))
    assert bench.grid.get_node_ids() == [A, B]


def test_a_loop_that_waits_for_a_crashed_client_goes_on_without_it(bench):
    bench.exchanges.lose(ClientLost(2, "it crashed"))
    while len(bench.grid.get_node_ids()) < 3:
        pass
    (reply,) = bench.grid.pull_messages(bench.push(*bench.grid.get_node_ids()))
    assert reply.error.reason == "it crashed"
    assert bench.grid.get_node_ids() == [A, B]


def test_a_loop_that_waits_for_more_clients_than_there_are_is_stopped(bench, monkeypatch):
    monkeypatch.setattr(quorum, "PATIENCE_SECONDS", 0)
    with pytest.raises(RunError, match=r"test_grid\.py, line \d+\), but the scenario has 3"):
        while len(list(bench.grid.get_nodes())) < 4:
            pass
