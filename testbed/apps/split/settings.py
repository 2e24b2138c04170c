from typing import Literal

from pydantic import PositiveInt

from testbed.apps.cifar.settings import CifarData
from testbed.apps.common.settings import ImageSettings


class RunConfig(CifarData, ImageSettings):
    cut: Literal["stem", "stage1", "stage2"]
    local_steps: PositiveInt
