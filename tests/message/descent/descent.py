"""Descent on |w - TARGET|^2 from zero. Replies hold the gradient, its signs, or it as bytes."""

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

TARGET = np.random.default_rng(0).normal(size=(100, 100)).astype(np.float32)
server, client = ServerApp(), ClientApp()


@server.main()
def main(grid, context):
    weights = np.zeros_like(TARGET)
    for _ in range(context.run_config["num-server-rounds"]):
        content = RecordDict({"model": ArrayRecord({"w": Array(weights)})})
        replies = grid.send_and_receive([Message(content, n, "train") for n in grid.get_node_ids()])
        weights = weights - 0.3 * np.mean([gradient_in(each.content) for each in replies], axis=0)


def gradient_in(content):
    if "masked" in content:
        return np.frombuffer(content["masked"]["bytes"], np.float32).reshape(TARGET.shape)
    return content["step"]["w"].numpy()


@client.train()
def train(message, context):
    gradient = message.content["model"]["w"].numpy() - TARGET
    reply = context.run_config["reply"]
    metrics = MetricRecord({"num-examples": 1, "loss": float(np.mean(gradient**2))})
    content = RecordDict({"metrics": metrics})
    if reply == "bytes":
        content["masked"] = ConfigRecord({"bytes": gradient.tobytes()})
    else:
        content["step"] = ArrayRecord(
            {"w": Array(np.sign(gradient) if reply == "signs" else gradient)}
        )
        content["seen"] = ArrayRecord({"classes": Array(np.float32([3, 0, 7]))})
    return Message(content, reply_to=message)
