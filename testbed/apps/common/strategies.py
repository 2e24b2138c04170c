"""The strategies that a bundled app's `strategy` setting names."""

from flwr.serverapp.strategy import FedAvg

from testbed.apps.common.fedbuff import FedBuff
from testbed.apps.common.settings import StrategySettings


class Averaging(FedAvg):
    """FedAvg that goes on with as few as one client, where Flower's default waits for two."""

    def __init__(self, fraction_train: float, fraction_evaluate: float = 0.0) -> None:
        super().__init__(
            fraction_train,
            fraction_evaluate,
            min_train_nodes=1,
            min_evaluate_nodes=1,
            min_available_nodes=1,
        )


def strategy_of(settings: StrategySettings, fraction_evaluate: float = 0.0) -> FedAvg:
    if settings.strategy == "fedavg":
        return Averaging(settings.fraction_train, fraction_evaluate)
    return FedBuff(
        settings.fraction_train,
        fraction_evaluate,
        buffer_size=settings.buffer_size,
        server_learning_rate=settings.server_learning_rate,
    )
