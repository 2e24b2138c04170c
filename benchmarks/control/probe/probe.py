"""Client k answers with -(k + 0.5) in every value, so all spread in the mean is the channel's."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
client = ClientApp()


def filled(context: Context, value: float) -> ArrayRecord:
    return ArrayRecord([np.full(int(context.run_config["values"]), value, np.float32)])


def measure(server_round: int, arrays: ArrayRecord) -> MetricRecord:
    values = -arrays.to_numpy_ndarrays()[0].astype(np.float64)
    return MetricRecord({"mean": float(values.mean()), "error": float(values.var())})


@server.main()
def serve(grid: Grid, context: Context) -> None:
    rounds = int(context.run_config["num-server-rounds"])
    FedAvg(fraction_evaluate=0).start(grid, filled(context, 0.5), rounds, evaluate_fn=measure)


@client.train()
def answer(message: Message, context: Context) -> Message:
    k = int(context.node_config["partition-id"])
    examples = 1 if context.run_config["equal-weights"] else k + 1
    metrics = MetricRecord({"num-examples": examples, "value": k + 0.5})
    # Negative, since noise on an array that might hold variances is mirrored at zero.
    content = RecordDict({"arrays": filled(context, -(k + 0.5)), "metrics": metrics})
    return Message(content, reply_to=message)
