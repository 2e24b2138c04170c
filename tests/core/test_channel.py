import math
import os

import pytest

from testbed.core.channel import Channel, ChannelClosed
from testbed.core.events.learning import InitialMetrics
from testbed.core.events.run import ClientLost, Failed, Ready, RunStarted
from testbed.results.files import GrowingTable, read_csv, read_json, write_json

NAME = os.fsdecode(b"caf\xe9.png")


def test_events_arrive_in_order_with_more_descriptors_than_one_message_holds():
    near, far = Channel.pair()
    reader, writer = os.pipe()
    near.send(ClientLost(3, "gone"), [writer] * 300)
    near.send(Ready())
    near.close()

    event, fds = far.receive_with_fds()
    os.write(fds[-1], b"x")
    assert (event, len(fds), os.read(reader, 1)) == (ClientLost(3, "gone"), 300, b"x")
    assert far.receive() == Ready()
    with pytest.raises(ChannelClosed):
        far.receive()
    for descriptor in (*fds, reader, writer):
        os.close(descriptor)


@pytest.mark.parametrize(
    "event",
    [
        Failed(f"no {NAME} in 東京", NAME, bad_input=True),
        InitialMetrics({NAME: math.inf, "loss": 0.1}),
        RunStarted("", "", {}, {"files": {NAME: [1, 2.5, None, NAME]}}),
    ],
)
def test_text_that_is_not_utf_8_crosses_unchanged(event):
    near, far = Channel.pair()
    near.send(event)
    assert far.receive() == event


def test_such_text_is_escaped_where_it_is_shown_or_written(tmp_path):
    near, far = Channel.pair()
    near.send(Failed(NAME))
    shown = "caf\\udce9.png"
    assert far.receive(printable=True) == Failed(shown)

    write_json(tmp_path / "a.json", {NAME: [Failed(NAME), math.nan]})
    failure, number = read_json(tmp_path / "a.json")[shown]
    assert (failure["cause"], number) == (shown, None)
    table = GrowingTable(tmp_path / "a.csv", ["error"], [{"error": NAME}])
    table.append([{NAME: 1}])
    assert list(read_csv(tmp_path / "a.csv")) == [["error", shown], [shown, ""], ["", "1"]]
