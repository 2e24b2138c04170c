"""A light app whose model counts its rounds, and which misbehaves when it is asked to."""

from tests.support import write_scenario

APP = """
import os
import subprocess

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
import numpy as np

server, client = ServerApp(), ClientApp()


@server.main()
def main(grid, context):
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    config = context.run_config

    def evaluate(number, arrays):
        if number == config["fail-in"]:
            raise ArithmeticError("the app's own fault")
        if number == config["fill-in"]:
            with open("filler", "wb", buffering=0) as file:
                file.write(bytes(os.statvfs(".").f_bavail * os.statvfs(".").f_bsize))

    start = ArrayRecord([np.full(config["values"], 0.5)])
    rounds = config["num-server-rounds"]
    FedAvg(fraction_evaluate=0).start(grid, start, num_rounds=rounds, evaluate_fn=evaluate)


@client.train()
def train(message, context):
    arrays = ArrayRecord([message.content["arrays"].to_numpy_ndarrays()[0] + 1])
    metrics = MetricRecord({"num-examples": 1})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
"""
PROJECT = """
[tool.flwr.app.components]
serverapp = "tiny:server"
clientapp = "tiny:client"
[tool.flwr.app.config]
num-server-rounds = 100000
values = 9
fail-in = -1
fill-in = -1
"""


def write_tiny_app(folder, **settings):
    """Returns the scenario's file."""
    (folder / "app").mkdir()
    (folder / "app/tiny.py").write_text(APP)
    (folder / "app/pyproject.toml").write_text(PROJECT)
    return write_scenario(folder, app="app", **settings)
