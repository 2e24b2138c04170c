from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from testbed.apps.common.settings import StrategySettings


class RunConfig(StrategySettings):
    partition: Literal["iid", "shards", "sorted"]
    shards_per_client: PositiveInt
    regularisation: PositiveFloat
    local_steps: PositiveInt
    batch_size: PositiveInt
    contraction: PositiveFloat
    round_offset: NonNegativeFloat

    def learning_rate(self, server_round: int) -> float:
        """Falls as 1/t, so that round t takes `contraction` / t off the squared distance."""
        round_step = self.contraction / (
            2 * self.regularisation * (server_round + self.round_offset)
        )
        return round_step / self.local_steps
