"""FedAvg for a 784-N-10 perceptron in NumPy. Each client makes its examples from its number."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

INPUTS, CLASSES, EXAMPLES, BATCH, STEP = 784, 10, 60, 20, 0.05
CENTRES = np.random.default_rng(0).normal(0, 0.2, (CLASSES, INPUTS)).astype(np.float32)

server = ServerApp()
client = ClientApp()


def federate(grid: Grid, rounds: int, sampled: int, hidden: int) -> None:
    draw = np.random.default_rng(1)
    shapes = (INPUTS, hidden), (hidden,), (hidden, CLASSES), (CLASSES,)
    model = [draw.standard_normal(shape, np.float32) * shape[0] ** -0.5 for shape in shapes]
    strategy = FedAvg(
        1e-9, fraction_evaluate=0, min_train_nodes=sampled, min_available_nodes=sampled
    )
    result = strategy.start(grid, ArrayRecord(model), num_rounds=rounds)
    assert len(result.train_metrics_clientapp) == rounds
    print("All rounds are done.", flush=True)


@server.main()
def serve(grid: Grid, context: Context) -> None:
    config = context.run_config
    job = grid, *(int(config[key]) for key in ("num-server-rounds", "sampled", "hidden"))
    if config["network-note"]:
        from network_meter import metered

        with metered(str(config["network-note"])):
            federate(*job)
    else:
        federate(*job)


@client.train()
def train(message: Message, context: Context) -> Message:
    draw = np.random.default_rng(int(context.node_config["partition-id"]))
    labels = draw.integers(CLASSES, size=EXAMPLES)
    inputs = CENTRES[labels] + draw.standard_normal((EXAMPLES, INPUTS), np.float32)
    first, bias, second, offset = model = message.content["arrays"].to_numpy_ndarrays()
    for start in range(0, EXAMPLES, BATCH):
        x, chosen = inputs[start : start + BATCH], (range(BATCH), labels[start : start + BATCH])
        hidden = np.maximum(x @ first + bias, 0)
        scores = hidden @ second + offset
        error = np.exp(scores - scores.max(1, keepdims=True))
        error /= error.sum(1, keepdims=True)
        loss = -np.log(error[chosen] + 1e-9).mean()
        error[chosen] -= 1
        error *= STEP / BATCH
        back = (error @ second.T) * (hidden > 0)
        for array, step in zip(
            model, (x.T @ back, back.sum(0), hidden.T @ error, error.sum(0)), strict=True
        ):
            array -= step
    metrics = MetricRecord({"num-examples": EXAMPLES, "loss": float(loss)})
    return Message(RecordDict({"arrays": ArrayRecord(model), "metrics": metrics}), reply_to=message)
