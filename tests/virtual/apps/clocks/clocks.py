"""ServerApps that wait in every way, and a client that does what its request says."""

import json
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic, sleep

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

import testbed

client, server = ClientApp(), ServerApp()
IMPORTED_AT = time.time()
MODEL = ArrayRecord([np.linspace(-1, 1, 2000, dtype=np.float32)])


def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


@client.train()
@client.evaluate()
def work(message, context):
    config, number = message.content["config"], context.node_config["partition-id"]
    metrics = MetricRecord({"num-examples": 100 * (1 + number)})
    if "sleep" in config:
        sleep(config["sleep"])
    burn(config.get("burn", 0.0))
    match config.get("act"):
        case "read":
            metrics["at"] = time.time()
            metrics["age"] = time.time() - message.metadata.created_at
        case "time":
            started = time.time()
            sleep(0.25)
            metrics["took"] = time.time() - started
        case "spin":
            end = monotonic() + 30
            while monotonic() < end:
                pass
        case "fork":
            if not (child := os.fork()):
                burn(0.2)
                os._exit(0)
            os.waitpid(child, 0)
        case "thread":
            threading.Thread(target=sleep, args=[1000], daemon=True).start()
            burn(0.02)
        case "uncounted":
            del metrics["num-examples"]
        case "write":
            with Path(f"client-{number}.txt").open("a") as file:
                file.write(".")
        case "die":
            os._exit(7)
    seen = context.state.setdefault("seen", MetricRecord({"calls": 0}))
    metrics["calls"] = seen["calls"] = seen["calls"] + 1
    content = RecordDict({"metrics": metrics})
    if message.metadata.message_type == "train":
        (weights,) = message.content["arrays"].to_numpy_ndarrays()
        step = np.random.normal(0, 0.01, weights.shape).astype(np.float32)
        content["arrays"] = ArrayRecord([weights + step * seen["calls"]])
    return Message(content, reply_to=message)


def request(node, kind="train", **config):
    return Message(RecordDict({"arrays": MODEL, "config": ConfigRecord(config)}), node, kind)


def ask(grid, node, timeout=None, **config):
    """The reply's metrics, and how long it took."""
    started = monotonic()
    replies = grid.send_and_receive([request(node, **config)], timeout=timeout)
    metrics = dict(replies[0].content["metrics"]) if replies and replies[0].has_content() else {}
    return metrics | {"seconds": monotonic() - started}


def average(grid, nodes):
    FedAvg(0.7, 0.4).start(grid, MODEL, 4, train_config=ConfigRecord({"act": "time"}))


def buffered(grid, nodes):
    """Takes each update as it comes, and polls without a pause."""
    busy, order = dict(zip(grid.push_messages(map(request, nodes)), nodes, strict=True)), []
    while len(order) < 12:
        for reply in grid.pull_messages(busy):
            order.append(node := busy.pop(reply.metadata.reply_to_message_id))
            busy[grid.push_messages([request(node)])[0]] = node
    while busy:
        for reply in grid.pull_messages(busy):
            del busy[reply.metadata.reply_to_message_id]
    return order


def pooled(grid, nodes):
    started = monotonic()
    with ThreadPoolExecutor(len(nodes)) as pool:
        waves = [list(pool.map(lambda node: ask(grid, node, sleep=5.0), nodes)) for _ in range(2)]
    return {"each": [each["seconds"] for each in waves[1]], "all": monotonic() - started}


def threads(grid, nodes):
    """Each hands its replies to the main thread, and they take turns at a lock."""
    replies, lock, started = queue.Queue(), threading.Lock(), monotonic()

    def serve(node):
        sleep(10)
        with lock:
            ask(grid, node, sleep=5.0)
            replies.put(monotonic() - started)

    for node in nodes[:2]:
        threading.Thread(target=serve, args=[node], daemon=True).start()
    return [replies.get() for _ in range(2)]


def sleeps(grid, nodes):
    before = time.time(), monotonic(), time.perf_counter_ns()
    time.sleep(86400)
    after = time.time(), monotonic(), time.perf_counter_ns()
    threading.Event().wait(0.01)  # A library's wait stays real.
    end = time.time() + 60
    while time.time() < end:
        pass
    passed = [late - early for early, late in zip(before, after, strict=True)]
    return {"passed": passed, "spun": monotonic() - after[1]}


def gives_up(grid, nodes):
    started, ids = monotonic(), grid.push_messages([request(nodes[0], sleep=50.0)])
    while monotonic() < started + 20:
        assert not grid.pull_messages(ids)
    gave_up = monotonic() - started
    while not grid.pull_messages(ids):
        pass
    return [gave_up, monotonic() - started]


def pulls_again(grid, nodes):
    """Ids whose replies it has had get an error each time."""
    started, answers = monotonic(), 0
    ids = grid.push_messages([request(nodes[0]), request(nodes[1], sleep=9.0)])
    while answers < 2:
        answers += sum(reply.has_content() for reply in grid.pull_messages(ids))
    return monotonic() - started


def asks_the_dead(grid, nodes):
    """Its `group_id` keeps it in one round, so the client that died stays down."""

    def push(node, **config):
        message = request(node, **config)
        message.metadata.group_id = "1"
        return grid.push_messages([message])

    started, slow, dead = monotonic(), push(nodes[1], sleep=9.0), push(nodes[0], act="die")
    while not (replies := grid.pull_messages(slow + dead)) or replies[0].has_error():
        dead = push(nodes[0]) if replies else dead
    return monotonic() - started


def clients(grid, nodes):
    node = nodes[0]
    return {
        "since_import": time.time() - IMPORTED_AT,
        "first": ask(grid, node),
        "thread": ask(grid, nodes[2], act="thread"),
        "second": ask(grid, node),
        "time": ask(grid, node, act="time"),
        "sleep": ask(grid, node, sleep=100.0),
        "late": ask(grid, node, timeout=10, sleep=100.0),
        "next": ask(grid, node),
        "spin": ask(grid, node, act="spin"),
        "unheard": ask(grid, node, timeout=0.01, act="write"),
        "write": ask(grid, node, act="write"),
        "evaluate": ask(grid, nodes[1], kind="evaluate"),
        "uncounted": ask(grid, nodes[2], kind="evaluate", act="uncounted"),
        "sent": time.time(),
        "read": ask(grid, nodes[1], kind="evaluate", act="read"),
        "die": ask(grid, node, act="die"),
        "afresh": ask(grid, node),
    }


def measured(grid, nodes):
    answers, started = {"client": ask(grid, nodes[0], burn=0.3)}, monotonic()
    burn(0.2)
    answers["server"], started = monotonic() - started, monotonic()
    with testbed.scoring():
        burn(0.2)
    answers["scoring"] = monotonic() - started
    answers["fork"] = ask(grid, nodes[0], act="fork")
    return answers | {"late": ask(grid, nodes[0], timeout=0.2, burn=100.0)}


def for_ever(grid, nodes):
    ask(grid, nodes[0])
    while True:
        sleep(1e8)  # The line that is named.


def endless(grid, nodes):
    while True:
        grid.send_and_receive([request(node, burn=0.05) for node in nodes])


@server.main()
def main(grid, context):
    styles = context.run_config["styles"].split()
    seen = {style: globals()[style](grid, grid.get_node_ids()) for style in styles}
    Path("seen.json").write_text(json.dumps(seen))
