"""What one leg of training is asked to do."""

from dataclasses import dataclass
from typing import Literal

Learner = Literal["ppo", "mdqn"]


@dataclass(frozen=True)
class Recipe:
    """The learning rate falls linearly to zero over `steps`."""

    rom: str
    steps: int
    seed: int = 0
    learner: Learner = "ppo"
    bfloat16: bool = False
    """Run the layers below the heads in bfloat16. The weights stay float32."""
    device: str = "cpu"
    threads: int = 1
    """For the emulators. The weights do not depend on it."""

    def share_left(self, steps_done: int) -> float:
        return max(0, 1 - steps_done / self.steps)
