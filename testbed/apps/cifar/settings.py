from typing import Literal

import pydantic

from testbed.apps.common.settings import ClassifierSettings


class CifarData(pydantic.BaseModel):
    dataset: Literal["auto", "cifar10", "cifar10-subset"]
    image_size: Literal[8, 16, 32]
    train_images: pydantic.NonNegativeInt


class RunConfig(CifarData, ClassifierSettings):
    pass
