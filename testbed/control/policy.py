"""What selection and allocation policies have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from testbed.core.plugins import Plugin


@dataclass
class RunState:
    """What a policy knows of the run."""

    random: np.random.Generator
    """Seeded, and the policy's own."""
    notice: Callable[[str], None]
    """Tells the user, once."""
    round_timeout: float | None = None
    round: int = 0


class Policy(Plugin):
    """One object serves a whole run, so it may keep state."""

    def __init__(self, options: Any, run: RunState) -> None:
        self.options, self.run = options, run
