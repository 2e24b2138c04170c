"""The federated averaging that the training apps share."""

import math
import random
from collections.abc import Callable, Mapping

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from torch import nn

from testbed.apps.common.settings import TrainingSettings


def federate(
    grid: Grid,
    strategy: FedAvg,
    model: nn.Module,
    settings: TrainingSettings,
    evaluate: Callable[[int], Mapping[str, float]],
) -> None:
    """Trains `model` in place. `evaluate` scores it after the given round."""

    def evaluate_fn(server_round: int, arrays: ArrayRecord) -> MetricRecord:
        load_arrays(model, arrays)
        return MetricRecord(dict(evaluate(server_round)))

    # The server draws the one seed by which all clients deal out the data.
    config = ConfigRecord({"partition-seed": random.getrandbits(31)})
    strategy.start(
        grid,
        ArrayRecord(model.state_dict()),
        num_rounds=settings.num_server_rounds,
        train_config=config,
        evaluate_config=config.copy(),
        evaluate_fn=evaluate_fn,
    )


def load_arrays(model: nn.Module, arrays: ArrayRecord) -> None:
    model.load_state_dict(arrays.to_torch_state_dict())


def learning_rate(settings: TrainingSettings, server_round: int) -> float:
    """Falls along a cosine, from `learning-rate` in round 1 to its final share in the last."""
    progress = (server_round - 1) / max(settings.num_server_rounds - 1, 1)
    floor = settings.final_learning_rate_share
    return settings.learning_rate * (floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2)


def place_of(context: Context) -> tuple[int, int]:
    """This client's number, and how many clients there are."""
    return int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])


def config_number(message: Message, key: str) -> int:
    value = message.content.config_records["config"][key]
    assert isinstance(value, int)
    return value


def reply(message: Message, examples: int, model: nn.Module | None, **metrics: float) -> Message:
    content = RecordDict({"metrics": MetricRecord({"num-examples": examples, **metrics})})
    if model is not None:
        content["arrays"] = ArrayRecord(model.state_dict())
    return Message(content, reply_to=message)
