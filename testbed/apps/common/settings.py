"""Checks on an app's run config. The defaults stand in each app's pyproject.toml."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from testbed.apps.common.errors import AppInputError

Share = Annotated[float, Field(ge=0, le=1)]


def spelled(pattern: str, in_words: str) -> pydantic.AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"Input should be {in_words}")
        return text

    return pydantic.AfterValidator(check)


class AppSettings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, allow_inf_nan=False, alias_generator=lambda name: name.replace("_", "-")
    )

    num_server_rounds: PositiveInt
    fraction_train: Annotated[float, Field(gt=0, le=1)]

    @classmethod
    def of(cls, run_config: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(dict(run_config))
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
            if not fault["loc"]:
                raise AppInputError(f"config: {cause}.") from None
            key = str(fault["loc"][0])
            raise AppInputError(f"config.{key}: {cause}, got {run_config.get(key)!r}.") from None


class StrategySettings(AppSettings):
    """The defaults are for copies of an app that were made before it had these keys."""

    strategy: Literal["fedavg", "fedbuff"] = "fedavg"
    buffer_size: PositiveInt = 10
    server_learning_rate: PositiveFloat = 1.0


class TrainingSettings(AppSettings):
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    final_learning_rate_share: Share
    weight_decay: NonNegativeFloat
    device: Annotated[str, spelled(r"auto|cpu|cuda(:\d+)?", "auto, cpu, cuda or cuda:N")]


class ImageSettings(TrainingSettings):
    momentum: Annotated[float, Field(ge=0, lt=1)]
    partition: Literal["iid", "dirichlet"]
    dirichlet_alpha: PositiveFloat


class ClassifierSettings(ImageSettings, StrategySettings):
    local_epochs: PositiveFloat
    fraction_evaluate: Share
    evaluate_every: PositiveInt = 1
