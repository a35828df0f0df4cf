"""Following one episode with one agent or several, and drawing their maps at some of its steps."""

import copy
import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path

import numpy as np
from PIL import Image

from agents.contexts import Context
from agents.play import Step, action_probabilities, from_trace, play, with_contexts
from agents.references import Reference
from agents.values import HIGHER
from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Dataset
from bench.datasets.preparing import prepared_with_critic
from bench.datasets.values import for_value, value_at
from bench.errors import InputError, RunError
from bench.jobs.job import Failure
from bench.maps.rows import RequestedRow
from bench.maps.trial import Trial, explain_each
from bench.run.envs import Env
from bench.settings import Options, Settings
from bench.viewing.video import Panel, compose, gauges, with_map
from bench.viewing.viewer import MapViewer
from explainers import Explainer
from explainers.maps import as_map


@dataclass(frozen=True)
class Subject:
    """This is one agent that is looked at. Its viewer explains its actions, or else its value."""

    label: str
    acting: Dataset
    critic: AgentSpec | None
    viewer: MapViewer
    action: int | None
    """What to ask about, or None for the action that the agent takes."""

    def panels(
        self, steps: Iterator[Step], shown: range, forgot: list[int], reference: Reference
    ) -> Iterator[list[Panel]]:
        """Follow an episode from its start, and yield the panels of the steps that are `shown`."""
        trials = self.viewer.ready_trials()
        critic = self.critic
        own, theirs = tee(steps)
        followed = zip(
            with_contexts(self.acting.agent.policy(), own, forgot),
            with_contexts((critic or self.acting.agent).policy(), theirs, forgot),
            strict=True,
        )
        explainers: list[Explainer] = []
        wanted = islice(followed, shown.start, shown[-1] + 1, shown.step)
        for number, ((step, context), (_, critics_context)) in zip(shown, wanted, strict=True):
            assert step.screen is not None
            if self.viewer.data.agent.needs_context or not explainers:
                explained = critics_context if self.viewer.data.trace.value else context
                explainers = [self._explainer(trial, explained, reference) for trial in trials]
            names = self.acting.trace.action_names
            probabilities = action_probabilities(self.acting.bound_to(context), step.state)
            asked = int(probabilities.argmax()) if self.action is None else self.action
            what = "the value" if self.viewer.data.trace.value else names[asked]
            panels = [(f"{self.label} step {number}: {what}".strip(), step.screen)]
            for trial, explainer in zip(trials, explainers, strict=True):
                panels.append(_map_panel(trial, explainer, step, asked, number))
            value = value_at(critic, step.state, critics_context) if critic else None
            yield [
                *panels,
                gauges(step.screen, value, dict(zip(names, probabilities, strict=True))),
            ]

    def _explainer(self, trial: Trial, context: Context, reference: Reference) -> Explainer:
        policy = copy.deepcopy(trial.data.bound_to(context)).to(trial.device)
        return trial.explainer(self.viewer.scheduler.cache, policy, reference)


@contextmanager
def subjects_of(
    envs: list[Env],
    rows: list[RequestedRow],
    settings: Settings,
    assigned: Options,
    action: str | None,
    cache: Path | None,
    weights: Path | None,
    jobs: int | None,
    device: str,
) -> Iterator[list[Subject]]:
    """Prepare each agent's states, and its explainers."""
    subjects = []
    with ExitStack() as stack:
        for env in envs:
            given = env.game, env.agent, settings, cache, weights, jobs, device
            acting, critic, scheduler = stack.enter_context(prepared_with_critic(*given))
            data = acting
            if critic and settings.target == "value":
                data = for_value(acting, critic, scheduler)
                scheduler.run(data.jobs, f"{env.name} states")
            viewer = MapViewer.of(rows, data, settings, assigned, scheduler, device)
            asked = None if action is None else viewer.action(action)
            asked = HIGHER if data.trace.value else asked
            subjects.append(Subject(env.agent_label, acting, critic, viewer, asked))
        yield subjects


def film(subjects: list[Subject], number: int, steps: range) -> tuple[int, Iterator[np.ndarray]]:
    """Return how many of `steps` a test episode of the first agent has, and their frames."""
    first = subjects[0]
    episodes = first.acting.trace.episodes_of("test")
    if not 0 <= number < len(episodes):
        raise InputError(f"Test episodes run from 0 to {len(episodes) - 1}, not {number}.")
    episode = episodes[number]
    if not (steps := range(steps.start, min(steps.stop, episode.length), steps.step)):
        raise InputError(f"--start must be from 0 to {episode.length - 1} in this episode.")
    reference = first.acting.reference(first.viewer.scheduler.cache)
    played = play(first.acting.agent.game, from_trace(episode.played), episode.seed, screens=True)
    lines = [
        subject.panels(own, steps, episode.forgot, reference)
        for subject, own in zip(subjects, tee(played, len(subjects)), strict=True)
    ]
    return len(steps), (compose(list(frame)) for frame in zip(*lines, strict=True))


def picture_of(subjects: list[Subject], state: int, kind: str) -> bytes:
    """Return one of the first agent's test states as a PNG or a PDF file."""
    split = subjects[0].acting.states(subjects[0].viewer.scheduler.cache)
    step = int(split["steps"][state])
    _, (frame,) = film(subjects, int(split["episodes"][state]), range(step, step + 1))
    file = io.BytesIO()
    Image.fromarray(frame).save(file, kind.lower())
    return file.getvalue()


def _map_panel(trial: Trial, explainer: Explainer, step: Step, action: int, number: int) -> Panel:
    spec = trial.spec
    try:
        (output,) = explain_each(explainer, step.state[None], np.array([action]), trial.device)
        saliency = as_map(output, step.state.shape, spec.outputs_mask)
    except Exception as error:
        reason = Failure.of(error).reason
        raise RunError(f"{spec.label} failed at step {number}: {reason}") from error
    assert step.screen is not None
    return spec.title or spec.label, with_map(step.screen, saliency, spec.outputs_mask, spec.signed)
