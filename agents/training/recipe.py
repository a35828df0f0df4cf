"""What one leg of training is asked to do."""

from dataclasses import dataclass
from typing import Literal

Learner = Literal["ppo", "mdqn"]


@dataclass(frozen=True)
class Recipe:
    """Describes one leg of training, whose learning rate falls linearly to zero over `steps`."""

    rom: str
    steps: int
    seed: int = 0
    learner: Learner = "ppo"
    bfloat16: bool = False
    """Run the layers below the heads in bfloat16. The weights stay float32."""
    device: str = "cpu"
    threads: int = 1
    """The number of threads for the emulators. The weights do not depend on it."""

    def share_left(self, steps_done: int) -> float:
        """Return the share of the steps that is still to be taken."""
        return max(0, 1 - steps_done / self.steps)
