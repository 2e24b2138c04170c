"""One ClientApp for every strategy. A query picks the style of client that the next one needs."""

import json

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import Client, NumPyClient
from flwr.client import mod as legacy_mods
from flwr.clientapp import ClientApp
from flwr.clientapp import mod as mods
from flwr.common import Code, EvaluateRes, FitRes, Parameters, Status

try:
    from flwr.compat.client.dpfedavg_numpy_client import DPFedAvgNumPyClient
except ImportError:  # Flower 1.30
    from flwr.client.dpfedavg_numpy_client import DPFedAvgNumPyClient

OK = Status(Code.OK, "")
GOAL = 1.0


def step(arrays):
    """Halfway to the goal, with noise from the global generator that the testbed seeds."""
    return [
        ((array + GOAL) / 2 + np.random.normal(0, 0.01, array.shape)).astype(np.float32)
        for array in arrays
    ]


def distance(arrays):
    return float(np.mean([np.abs(array - GOAL).mean() for array in arrays]))


def one_tree():
    model = {
        "gbtree_model_param": {"num_trees": "1", "num_parallel_tree": "1"},
        "iteration_indptr": [0, 1],
        "trees": [{"id": 0}],
        "tree_info": [0],
    }
    return json.dumps({"learner": {"gradient_booster": {"model": model}}}).encode()


def current(*with_mods, train=step):
    app = ClientApp()

    @app.train(mods=list(with_mods))
    def _(message, context):
        arrays = ArrayRecord(train(message.content["arrays"].to_numpy_ndarrays()))
        examples = 10 + context.node_config["partition-id"]
        metrics = MetricRecord({"num-examples": examples, "train_loss": 1.0})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    @app.evaluate()
    def _(message, context):
        loss = distance(message.content["arrays"].to_numpy_ndarrays())
        metrics = MetricRecord({"num-examples": 1, "loss": loss})
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    return app


class Numbers(NumPyClient):
    def __init__(self, context):
        self.partition = context.node_config["partition-id"]

    def get_parameters(self, config):
        return [np.full((4, 8), 0.125, np.float32)]

    def fit(self, parameters, config):
        return step(parameters), 100 + self.partition, {"partition": self.partition, "note": "text"}

    def evaluate(self, parameters, config):
        return distance(parameters), 1, {}


class Raw(Client):
    """For strategies whose tensors are no NumPy files."""

    def __init__(self, train):
        self.train = train

    def fit(self, ins):
        return FitRes(OK, Parameters(self.train(ins.parameters.tensors), ""), 1, {})

    def evaluate(self, ins):
        return EvaluateRes(OK, 0.0, 1, {})


def step_bytes(tensors):
    return [array.tobytes() for array in step([np.frombuffer(t, np.float32) for t in tensors])]


def legacy(*with_mods):
    return ClientApp(lambda context: Numbers(context).to_client(), list(with_mods))


STYLES = {
    "current": current(mods.message_size_mod, mods.arrays_size_mod),
    "current-fixed": current(mods.fixedclipping_mod),
    "current-adaptive": current(mods.adaptiveclipping_mod),
    "local-dp": current(mods.LocalDpMod(10.0, 0.001, 1.0, 0.1)),
    "trees": current(train=lambda _: [np.frombuffer(one_tree(), np.uint8)]),
    "legacy": legacy(),
    "legacy-fixed": legacy(legacy_mods.fixedclipping_mod),
    "legacy-adaptive": legacy(legacy_mods.adaptiveclipping_mod),
    "legacy-dp": ClientApp(lambda context: DPFedAvgNumPyClient(Numbers(context)).to_client()),
    "legacy-trees": ClientApp(lambda context: Raw(lambda _: [one_tree()])),
    "legacy-android": ClientApp(lambda context: Raw(step_bytes)),
    "secure": legacy(legacy_mods.secaggplus_mod),
}


class Switch(ClientApp):
    def __call__(self, message, context):
        if message.metadata.message_type == "query.style":
            context.state["style"] = message.content["style"]
            return Message(RecordDict(), reply_to=message)
        return STYLES[context.state["style"]["name"]](message, context)


client = Switch()
