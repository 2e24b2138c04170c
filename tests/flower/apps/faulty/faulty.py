"""FedAvg in either API style, whose clients meet the troubles that the run config lists."""

import itertools
import os
import signal
import sys
import time

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server import strategy as legacy
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg


def trouble(server_round, context):
    place = f"{server_round}:{context.node_config['partition-id']}:"
    troubles = context.run_config["troubles"].split()
    return next((each.removeprefix(place) for each in troubles if each.startswith(place)), None)


def work(weights, server_round, context):
    match trouble(server_round, context):
        case "raise":
            raise ValueError("the data is gone")
        case "latin":
            raise OSError("cannot read caf\udce9.csv")
        case "hang":
            time.sleep(3600)
        case "spin":
            sum(itertools.repeat(0))  # In C, where no signal handler runs.
        case "exit":
            sys.exit(3)
        case "vanish":
            os._exit(7)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)  # As the kernel does when memory runs out.
        case "nan":
            return weights * np.nan
    return weights + np.random.random(weights.shape).astype(np.float32)


current_client = ClientApp()


@current_client.train()
def train(message, context):
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    arrays = ArrayRecord([work(weights, message.content["config"]["server-round"], context)])
    metrics = MetricRecord({"num-examples": 1, **context.node_config})
    if trouble(message.content["config"]["server-round"], context) == "name":
        metrics["caf\udce9"] = 1
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


class LegacyClient(NumPyClient):
    def __init__(self, context):
        self.given = context

    def fit(self, parameters, config):
        return [work(parameters[0], config["round"], self.given)], 1, {}


legacy_client = ClientApp(lambda context: LegacyClient(context).to_client())


class EitherClient(ClientApp):
    def __call__(self, message, context):
        return (legacy_client if context.run_config["legacy"] else current_client)(message, context)


def first_model(config):
    return [np.full(config["values"], 0.5, np.float32)]


def server_fn(context):
    config = context.run_config
    strategy = legacy.FedAvg(
        fraction_fit=config["fraction"],
        fraction_evaluate=0.0,
        min_available_clients=config["minimum"],
        initial_parameters=ndarrays_to_parameters(first_model(config)),
        on_fit_config_fn=lambda server_round: {"round": server_round},
    )
    return ServerAppComponents(strategy=strategy, config=ServerConfig(config["num-server-rounds"]))


client, server = EitherClient(), ServerApp()


@server.main()
def main(grid, context):
    config = context.run_config
    if config["legacy"]:
        ServerApp(server_fn=server_fn)(grid, context)
        return
    strategy = FedAvg(config["fraction"], 0.0, min_available_nodes=config["minimum"])
    strategy.start(grid, ArrayRecord(first_model(config)), config["num-server-rounds"])
