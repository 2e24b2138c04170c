"""One problem under many kinds of server, and with replies that an edge cannot average."""

import subprocess
import time

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as legacy
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp, strategy

import testbed
from hier import problem

server, client = ServerApp(), ClientApp()
ANY_NUMBER = {"min_train_nodes": 1, "min_evaluate_nodes": 1, "min_available_nodes": 1}


class Counting(strategy.FedAvg):
    def aggregate_train(self, server_round, replies):
        replies = list(replies)
        arrays, metrics = super().aggregate_train(server_round, replies)
        examples = [r.content["metrics"]["num-examples"] for r in replies if r.has_content()]
        return arrays, MetricRecord({"replies": len(replies), "examples": sum(examples), **metrics})


def clipped(**options):
    inner = strategy.FedAvg(**options)
    return strategy.DifferentialPrivacyServerSideFixedClipping(inner, 0.1, 1.0, 2)


@server.main()
def serve(grid, context):
    config = context.run_config
    model, rounds = problem.first_model(config["size"]), config["num-server-rounds"]
    if config["server"] in ("legacy", "secure"):
        chosen = legacy.FedAvg(
            initial_parameters=ndarrays_to_parameters([model]), accept_failures=False
        )
        fit = SecAggPlusWorkflow(3, 2) if config["server"] == "secure" else None
        DefaultWorkflow(fit)(grid, LegacyContext(context, ServerConfig(rounds), chosen))
    elif config["server"] == "pull":
        pull(grid, model, rounds)
    else:
        chosen = globals().get(config["server"]) or getattr(strategy, config["server"])
        chosen = chosen(fraction_train=config["fraction-train"], **ANY_NUMBER)
        chosen.start(grid, ArrayRecord({"w": Array(model)}), num_rounds=rounds)


def pull(grid, model, rounds):
    """Makes each message anew, with a config of its own, and waits for a reply to each."""
    for number in range(1, rounds + 1):
        contents = {
            node: {"arrays": ArrayRecord({"w": Array(model)}), "config": ConfigRecord({"to": node})}
            for node in grid.get_node_ids()
        }
        ids = grid.push_messages(
            Message(RecordDict(content), node, "train", group_id=str(number))
            for node, content in contents.items()
        )
        replies = []
        while len(replies) < len(ids):
            time.sleep(0.05)
            replies += grid.pull_messages(
                set(ids) - {r.metadata.reply_to_message_id for r in replies}
            )
        updates = sorted(
            (r for r in replies if r.has_content()), key=lambda r: r.metadata.src_node_id
        )
        model = np.average(
            [r.content["arrays"]["w"].numpy() for r in updates],
            axis=0,
            weights=[r.content["metrics"]["num-examples"] for r in updates],
        ).astype(np.float32)
        queries = [Message(RecordDict(), node, "query") for node in grid.get_node_ids()]
        for reply in grid.send_and_receive(queries):
            assert reply.content["own"]["id"].numpy().tolist() == [reply.metadata.src_node_id / 3]
        testbed.log(model=ArrayRecord({"w": Array(model)}), updates=len(updates))


class Legacy(NumPyClient):
    def __init__(self, number):
        self.number = number

    def fit(self, parameters, config):
        weights = problem.train(parameters[0], self.number)
        return [weights], problem.examples_of(self.number), {"name": f"client {self.number}"}

    def evaluate(self, parameters, config):
        return float(self.number), 1, {}


legacy_client = ClientApp(lambda context: Legacy(context.node_config["partition-id"]).to_client())


@client.train()
def train(message, context):
    number, config = context.node_config["partition-id"], context.run_config
    if config["server"] == "legacy":
        return legacy_client(message, context)
    assert message.content["config"].get("to", context.node_id) == context.node_id
    if config["pause"]:  # In real time, and in a process that a test can see.
        subprocess.run(["sleep", str(config["pause"])], check=True)
    weights = problem.train(message.content["arrays"]["w"].numpy(), number)
    metrics = {"num-examples": problem.examples_of(number), "client": number}
    metrics["draw"] = np.random.random()
    if config["reply"] == "unweighted":
        del metrics["num-examples"]
    content = {"arrays": ArrayRecord({"w": Array(weights)}), "metrics": MetricRecord(metrics)}
    return Message(RecordDict(content), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    if context.run_config["server"] == "legacy":
        return legacy_client(message, context)
    metrics = {"num-examples": 1, "client": context.node_config["partition-id"]}
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)


@client.query()
def query(message, context):
    own = ArrayRecord({"id": Array(np.array([context.node_id / 3]))})
    return Message(RecordDict({"own": own}), reply_to=message)
