"""Each round sends all clients the same fresh random bytes, and each answers with its own."""

import random
import zlib
from collections.abc import Iterable

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from testbed.apps.payload.settings import RunConfig

server = ServerApp()
client = ClientApp()


def fresh_bytes(size: int) -> tuple[ArrayRecord, int]:
    """Incompressible bytes, and their checksum."""
    words = np.random.SFC64(random.getrandbits(64)).random_raw(-(-size // 8))
    noise = words.view(np.uint8)[:size]
    return ArrayRecord({"bytes": Array(noise)}), zlib.crc32(noise.data)


def check(content: RecordDict, size: int) -> int:
    """The checksum of the bytes in `content`, if they are the ones that were sent."""
    received = content.array_records["arrays"]["bytes"].numpy()
    checksum = zlib.crc32(received.data)
    if received.size != size or checksum != content.config_records["config"]["checksum"]:
        raise ValueError(f"The {received.size} bytes that arrived are not the {size} sent.")
    return checksum


class Exchange(FedAvg):
    """Samples clients as FedAvg does. Its model is the checksums of the last replies."""

    def __init__(self, settings: RunConfig) -> None:
        super().__init__(
            settings.fraction_train, fraction_evaluate=0, min_train_nodes=1, min_available_nodes=1
        )
        self.settings = settings

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        arrays, config["checksum"] = fresh_bytes(self.settings.bytes)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        size = self.settings.reply_size
        checksums = sorted(check(reply.content, size) for reply in replies if reply.has_content())
        model = ArrayRecord({"checksums": Array(np.array(checksums, np.uint32))})
        return model, MetricRecord({"checked": len(checksums)})


@server.main()
def serve(grid: Grid, context: Context) -> None:
    settings = RunConfig.of(context.run_config)
    Exchange(settings).start(grid, ArrayRecord(), num_rounds=settings.num_server_rounds)


@client.train()
def answer(message: Message, context: Context) -> Message:
    settings = RunConfig.of(context.run_config)
    check(message.content, settings.bytes)
    arrays, checksum = fresh_bytes(settings.reply_size)
    content = RecordDict({"arrays": arrays, "config": ConfigRecord({"checksum": checksum})})
    return Message(content, reply_to=message)
