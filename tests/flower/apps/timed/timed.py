"""Jobs of each style that time themselves, and write what they saw to seen.json."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server import strategy as legacy
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

import testbed

FIRST = [np.zeros(1000, np.float32)]
trainer, analyst, server = ClientApp(), ClientApp(), ServerApp()


@trainer.train()
@trainer.query()
@analyst.query()
def step(message, context):
    time.sleep(context.run_config["work"])
    arrays = ArrayRecord([message.content["arrays"].to_numpy_ndarrays()[0] + 1])
    metrics = MetricRecord({"num-examples": 1, "count": 7})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


class Legacy(NumPyClient):
    def fit(self, parameters, config):
        time.sleep(config["work"])
        return [parameters[0] + 1], 1, {}


legacy_client = ClientApp(lambda _: Legacy().to_client())


class Job:
    def __init__(self, grid, context):
        self.grid, self.given, self.config = grid, context, context.run_config
        self.rounds = self.config["num-server-rounds"]
        self.began, self.scoring = time.monotonic(), 0.0

    def score(self, server_round, *_):
        started = time.monotonic()
        time.sleep(self.config["scoring"])
        self.scoring += time.monotonic() - started
        if not server_round:
            self.began, self.scoring = time.monotonic(), 0.0
        return MetricRecord({"accuracy": server_round / self.rounds})

    def requests(self, nodes, kind, group=""):
        content = RecordDict({"arrays": ArrayRecord(FIRST)})
        return [Message(content, node, kind, group_id=str(group)) for node in nodes]

    def synchronous(self):
        strategy = FedAvg(fraction_evaluate=0.0)
        strategy.start(self.grid, ArrayRecord(FIRST), self.rounds, evaluate_fn=self.score)
        testbed.log(final=1)

    def legacy(self):
        strategy = legacy.FedAvg(
            fraction_evaluate=0.0,
            initial_parameters=ndarrays_to_parameters(FIRST),
            on_fit_config_fn=lambda _: {"work": self.config["work"]},
            evaluate_fn=lambda server_round, *_: (float("inf"), dict(self.score(server_round))),
        )
        components = ServerAppComponents(strategy=strategy, config=ServerConfig(self.rounds))
        ServerApp(server_fn=lambda _: components)(self.grid, self.given)

    def asynchronous(self):
        """FedBuff, with a buffer of two updates."""
        busy = set(self.grid.push_messages(self.requests(self.grid.get_node_ids(), "train", 1)))
        arrived = 0
        while True:
            for reply in self.grid.pull_messages(list(busy)):
                busy.remove(reply.metadata.reply_to_message_id)
                arrived += 1
                version = arrived // 2
                if arrived % 2 == 0:
                    model = ArrayRecord([FIRST[0] + version])
                    testbed.log(accuracy=version / self.rounds, model=model)
                if version == self.rounds:
                    return
                again = self.requests([reply.metadata.src_node_id], "train", version + 1)
                busy.update(self.grid.push_messages(again))
            time.sleep(0.002)

    def queries(self):
        for number in range(1, self.rounds + 1):
            self.grid.send_and_receive(self.requests(self.grid.get_node_ids(), "query"))
            with testbed.scoring():
                testbed.log(**self.score(number))

    def busy(self):
        """Computes for ever once it has the model of the last round."""
        self.synchronous()
        Path("busy").touch()
        while True:
            pass

    def broken(self):
        self.synchronous()
        raise OSError("cannot read caf\udce9.csv")


@server.main()
def main(grid, context):
    job = Job(grid, context)
    getattr(job, context.run_config["style"])()
    seen = {"seconds": time.monotonic() - job.began - job.scoring, "scoring": job.scoring}
    Path("seen.json").write_text(json.dumps(seen))
