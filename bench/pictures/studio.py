"""Gets the maps that `explain` draws, with the fits and the cache that `run` uses."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import imageio.v3 as imageio
import numpy as np

from agents.play import action_probabilities, from_trace, play
from bench.engine.explaining import Explain, draw
from bench.engine.measures import Scene
from bench.engine.scheduler import Scheduler
from bench.engine.setup import Setup
from bench.engine.unit import Failure, Unit
from bench.errors import InputError, RunError
from bench.metrics.ranking import soft_mask
from bench.pictures.video import compose
from bench.testsets.states import StateSet
from bench.testsets.trace import decode
from explainers.maps import as_map


@dataclass(frozen=True)
class Studio:
    data: StateSet
    setups: list[Setup]
    scheduler: Scheduler

    @property
    def names(self) -> list[str]:
        return self.data.trace.action_names

    def action(self, text: str) -> int:
        """An action by its number or its name."""
        for number, name in enumerate(self.names):
            if text.strip().lower() in (str(number), name.lower()):
                return number
        raise InputError(
            f"There is no action {text}. Actions run from 0 to {len(self.names) - 1}: "
            f"{', '.join(self.names)}."
        )

    def state(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A test state, its reference, and its colour frame."""
        test = self.data.states(self.scheduler.cache)
        state, screen = test["states"][number], bytes(test["screens"][number])
        reference = self.data.reference(self.scheduler.cache).of_pixels(state)
        return state, reference, imageio.imread(screen, extension=".png")

    def scenes(self, number: int, action: int | None) -> Iterator[tuple[str, Scene]]:
        shard = range(number, number + 1)
        units = [Explain(s, shard, "greedy" if action is None else action) for s in self.setups]
        self._compute([*units])
        state, reference, _ = self.state(number)
        for unit in units:
            device, row = unit.setup.device, unit.setup.row
            drawn, policy = self.scheduler.cache.read(unit.key), self.data.subject.policy(device)
            asked, saliency = int(drawn["actions"][0]), drawn["maps"][0]
            yield (
                row.label,
                Scene(policy, device, state, reference, asked, saliency, row.outputs_mask),
            )

    def film(
        self, number: int, steps: range, action: int | None
    ) -> tuple[int, Iterator[np.ndarray]]:
        """How many of `steps` a test episode has, and their frames."""
        episodes = self.data.trace.episodes_of("test")
        if not 0 <= number < len(episodes):
            raise InputError(f"Test episodes run from 0 to {len(episodes) - 1}, not {number}.")
        actions = decode(episodes[number].actions)
        if not (steps := range(steps.start, min(steps.stop, len(actions)), steps.step)):
            raise InputError(f"--start must be from 0 to {len(actions) - 1} in this episode.")
        self._compute([unit for setup in self.setups for unit in setup.needs])
        explainers = [setup.explainer(self.scheduler.cache) for setup in self.setups]
        subject = self.data.subject
        played = play(subject.game, from_trace(actions), episodes[number].seed, screens=True)

        def frames() -> Iterator[np.ndarray]:
            shown = islice(played, steps.start, steps.stop, steps.step)
            for index, step in zip(steps, shown, strict=True):
                greedy = action_probabilities(subject.policy(), step.state).argmax()
                asked, masks = np.array([greedy if action is None else action]), {}
                for setup, explainer in zip(self.setups, explainers, strict=True):
                    row = setup.row
                    try:
                        (output,) = draw(explainer, step.state[None], asked, setup.device)
                        saliency = as_map(output, step.state.shape, row.outputs_mask)
                    except Exception as error:
                        reason = Failure.of(error).reason
                        raise RunError(f"{row.label} failed at step {index}: {reason}") from error
                    masks[row.label] = soft_mask(saliency, row.outputs_mask)
                assert step.screen is not None
                yield compose(step.screen, f"step {index}: {self.names[asked[0]]}", masks)

        return len(steps), frames()

    def _compute(self, units: list[Unit]) -> None:
        if failures := self.scheduler.run(units, self.data.subject.game.name):
            raise RunError(" ".join(f"{label} failed: {f.reason}" for label, f in failures.items()))
