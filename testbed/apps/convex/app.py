"""FedAvg with a 1/t learning rate. `server.gap` is the training loss less its minimum."""

import random
from functools import cache

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from testbed.apps.common.partitions import deal
from testbed.apps.common.strategies import strategy_of
from testbed.apps.convex import problem
from testbed.apps.convex.problem import Examples, Matrix
from testbed.apps.convex.settings import RunConfig

# About the size of the optimum's weights, so that an SNR against the first model holds to the end.
FIRST_WEIGHT_SCALE = 0.2

server = ServerApp()
client = ClientApp()
problem.load("train")  # On import, since it takes longer than many rounds of training.


def as_record(weights: Matrix) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights.astype(np.float32))})


@server.main()
def serve(grid: Grid, context: Context) -> None:
    settings = RunConfig.of(context.run_config)
    training, test = problem.load("train"), problem.load("test")
    optimum = problem.lowest_loss(training, settings.regularisation)

    def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
        weights = arrays["weights"].numpy()
        loss = training.loss(weights, settings.regularisation)
        return MetricRecord(
            {"gap": loss - optimum, "loss": loss, "accuracy": test.accuracy(weights)}
        )

    generator = np.random.default_rng(random.getrandbits(64))
    strategy_of(settings).start(
        grid,
        as_record(generator.normal(0, FIRST_WEIGHT_SCALE, problem.SHAPE)),
        num_rounds=settings.num_server_rounds,
        train_config=ConfigRecord({"partition-seed": random.getrandbits(31)}),
        evaluate_fn=evaluate,
    )


@cache
def own_examples(settings: RunConfig, partition: int, partitions: int, seed: int) -> Examples:
    examples = problem.load("train")
    if settings.partition == "iid":
        return examples[deal(examples.labels, partitions, seed)[partition]]
    if settings.partition == "sorted":
        order = np.argsort(examples.labels, kind="stable")
        return examples[np.array_split(order, partitions)[partition]]
    hands = problem.deal_shards(examples.labels, partitions, settings.shards_per_client, seed)
    return examples[hands[partition]]


@client.train()
def train(message: Message, context: Context) -> Message:
    settings = RunConfig.of(context.run_config)
    numbers = {**context.node_config, **message.content.config_records["config"]}
    partition, partitions, seed, server_round = (
        int(str(numbers[key]))
        for key in ("partition-id", "num-partitions", "partition-seed", "server-round")
    )
    examples = own_examples(settings, partition, partitions, seed)
    weights = message.content.array_records["arrays"]["weights"].numpy()
    # An edge server may ask several times in one round, and each time needs fresh batches.
    last = context.state.config_records.get("calls", ConfigRecord())
    repeats = int(str(last.get(str(server_round), 0)))
    context.state["calls"] = ConfigRecord({str(server_round): repeats + 1})
    generator = np.random.default_rng([seed, partition, server_round, repeats])
    for _ in range(settings.local_steps):
        batch = examples[generator.integers(len(examples.labels), size=settings.batch_size)]
        gradient = batch.gradient(weights, settings.regularisation)
        weights = weights - settings.learning_rate(server_round) * gradient
    metrics = MetricRecord({"num-examples": len(examples.labels)})
    return Message(RecordDict({"arrays": as_record(weights), "metrics": metrics}), reply_to=message)
