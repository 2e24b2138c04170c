"""A seeded FedAvg job that trains next to nothing, so that the runtime's own costs show.

Run as a script, it is a server or a client of Flower's legacy gRPC path.
"""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

TRAINED = 20_000
"""How many of the weights get noise."""


def compress(message: Message, context: Context, call_next: Any) -> Message:
    """With a `mod`, it notes the seconds that the mod adds to each message, imports included."""
    if not context.run_config["mod"]:
        return cast(Message, call_next(message, context))
    seconds, has_trained = -time.monotonic(), False

    def call_untimed(*arguments: Any) -> Any:
        nonlocal seconds, has_trained
        began, reply = time.monotonic(), call_next(*arguments)
        seconds, has_trained = seconds - (time.monotonic() - began), True
        return reply

    from testbed.flower.compression import CompressionMod

    reply = CompressionMod(str(context.run_config["mod"]))(message, context, call_untimed)
    with Path(str(context.run_config["notes"]), "mod").open("a") as file:
        print(seconds + time.monotonic() if has_trained else "refused", file=file)
    return reply


np.random.seed(7)
client = ClientApp(mods=[compress])
server = ServerApp()


def first_model(config: Any) -> list[Any]:
    rng, side = np.random.default_rng(0), math.isqrt(config["bytes"] // 4 // config["tensors"])
    return [rng.random((side, side), np.float32) - 0.5 for _ in range(config["tensors"])]


def step(model: list[Any], partition: int, server_round: int) -> list[Any]:
    update = [weights * np.float32(0.99 - partition / 1000) for weights in model]
    trained = update[0].ravel()[:TRAINED]
    noise = np.random.default_rng([partition, server_round]).normal(size=trained.size)
    trained += (0.01 + np.random.random() / 100) * noise
    return update


def hold(config: Any, partition: int, server_round: int) -> None:
    if server_round == config["hold-round"]:
        Path(config["notes"], f"holding-{partition}").touch()
        time.sleep(600)


def keep_sample(config: Any, name: str, weights: Any) -> None:
    """So that what a client decoded can be set beside the server's model."""
    if config["samples"]:
        np.save(Path(config["samples"], name), weights.ravel()[::10])


def note(config: Any, server_round: int, model: ArrayRecord | list[Any]) -> None:
    """The time, and after the last round the model."""
    with Path(config["notes"], "rounds").open("a") as file:
        print(time.monotonic(), file=file)
    if isinstance(model, ArrayRecord) and config["samples"]:
        keep_sample(config, str(server_round), model["0"].numpy())
    if server_round == config["num-server-rounds"] and isinstance(model, ArrayRecord):
        Path(config["notes"], "final.part").write_bytes(model["0"].data)
        Path(config["notes"], "final.part").rename(Path(config["notes"], "final.npy"))


@client.train()
def train(message: Message, context: Context) -> Message:
    partition = int(context.node_config["partition-id"])
    server_round: Any = message.content.config_records["config"]["server-round"]
    model = message.content.array_records["arrays"].to_numpy_ndarrays()
    memory: Any = context.state.setdefault("memory", MetricRecord({"turns": 0}))
    memory["turns"] += 1
    metrics = MetricRecord({"num-examples": 10 + partition * memory["turns"]})
    update = ArrayRecord(step(model, partition, server_round))
    hold(context.run_config, partition, server_round)
    return Message(RecordDict({"arrays": update, "metrics": metrics}), reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    weights = message.content.array_records["arrays"]["0"].numpy()
    server_round = message.content.config_records["config"]["server-round"]
    keep_sample(context.run_config, f"{server_round}-{context.node_id}", weights)
    metrics = MetricRecord({"num-examples": 1})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config: Any = context.run_config
    if config["mod"]:
        from testbed.flower.compression import CompressedGrid

        grid = CompressedGrid(grid, config["mod"])
    fractions = config["fraction-train"], config["fraction-evaluate"]
    sampled = int(config["clients"] * fractions[0])
    FedAvg(*fractions, min_train_nodes=sampled, min_available_nodes=sampled).start(
        grid,
        ArrayRecord(first_model(config)),
        config["num-server-rounds"],
        evaluate_fn=lambda server_round, model: note(config, server_round, model),
    )


def run_legacy(address: str, partition: int, config: Any) -> None:
    """Partition -1 is the server."""
    from flwr.client import NumPyClient, start_client
    from flwr.common import ndarrays_to_parameters
    from flwr.server import ServerConfig, start_server, strategy

    class Client(NumPyClient):  # type: ignore[misc, valid-type]
        def fit(self, model: list[Any], settings: Any) -> Any:
            update = step(model, partition, settings["round"])
            hold(config, partition, settings["round"])
            return update, 10, {}

    if partition >= 0:
        start_client(server_address=address, client=Client().to_client(), insecure=True)
        return
    average = strategy.FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=config["clients"],
        min_available_clients=config["clients"],
        initial_parameters=ndarrays_to_parameters(first_model({"tensors": 1} | config)),
        on_fit_config_fn=lambda server_round: {"round": server_round},
        evaluate_fn=lambda server_round, model, _: note(config, server_round, model),
    )
    rounds = ServerConfig(config["num-server-rounds"])
    start_server(server_address=address, config=rounds, strategy=average)


if __name__ == "__main__":
    run_legacy(sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3]))
