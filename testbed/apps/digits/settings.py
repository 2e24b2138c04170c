from typing import Literal

from testbed.apps.common.settings import ClassifierSettings


class RunConfig(ClassifierSettings):
    dataset: Literal["mnist-5k", "mnist"]
