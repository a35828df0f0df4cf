"""The checks that every explainer must pass: small functions, each with a cure for its failure."""

import copy
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from explainers.base import Explainer, LearnedExplainer, Reference
from explainers.errors import ContractError
from explainers.maps import as_map
from explainers.options import resolve_options

CHECKED_STATES = 3


@dataclass(frozen=True)
class Case:
    """A small policy with (n,C,H,W) states to check on. Most of them serve for fitting."""

    policy: nn.Module
    reference: Reference
    states: Tensor

    @classmethod
    def synthetic(cls, channels: int = 4) -> "Case":
        """Bright blocks on black, before a small random network with three actions."""
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers = nn.Conv2d(channels, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 8 * 10, 3)
            lit = (torch.rand(48, 1, 8, 10) < 0.2).float().kron(torch.ones(4, 4))
            states = lit * torch.randint(64, 256, (48, channels, 32, 40)) / 255
        return cls(nn.Sequential(*layers).eval().requires_grad_(False), torch.zeros_like, states)


class Trial:
    """One explainer class on one case."""

    def __init__(self, cls: type[Explainer], case: Case, options: Mapping[str, Any]) -> None:
        self.cls, self.case = cls, case
        self.options = resolve_options(cls, {**cls.check_options, **options})
        self.logits = case.policy(case.states)
        self.samples = list(zip(case.states, self.logits.argmax(1).tolist(), strict=True))
        self.checked = self.samples[:CHECKED_STATES]

    def new(self, seed: int = 0) -> Any:
        policy = copy.deepcopy(self.case.policy)
        return self.cls(policy, self.case.reference, seed=seed, options=self.options)

    def fit(self, seed: int = 0) -> Any:
        explainer = self.new(seed)
        if isinstance(explainer, LearnedExplainer):
            samples: Any = copy.deepcopy(self.samples[CHECKED_STATES:])
            explainer.fit(samples[8:], samples[:8])
        return explainer

    @cached_property
    def fitted(self) -> Any:
        return self.fit()

    def ready(self) -> Any:
        """An explainer that has explained nothing yet."""
        return copy.deepcopy(self.fitted) if issubclass(self.cls, LearnedExplainer) else self.new()

    def maps(self, explainer: Explainer, samples: list[tuple[Tensor, int]]) -> np.ndarray:
        return np.stack([self.map(explainer.explain(s.clone(), a)) for s, a in samples])

    def map(self, output: Any) -> np.ndarray:
        return as_map(output, tuple(self.case.states.shape[1:]), self.cls.outputs_mask)


def valid_map(trial: Trial) -> None:
    """The map has the state's shape, is finite, and is of the kind that the class declares."""
    _require(
        not (trial.cls.signed and trial.cls.outputs_mask),
        "Both signed and outputs_mask are set, but a mask has no negative values. Unset one.",
    )
    maps = trial.maps(trial.ready(), trial.checked)
    only_negative = maps.min() < 0 and maps.max() <= 0
    _require(
        not (trial.cls.signed and only_negative),
        "signed is set, but the maps of the actions taken hold only evidence against them, so "
        "their soft masks are empty. Flip the sign, or set signed = False.",
    )


def every_action(trial: Trial) -> None:
    """Any action can be explained, not only the one taken."""
    explainer, (state, _) = trial.ready(), trial.checked[0]
    for action in range(trial.logits.shape[1]):
        try:
            trial.maps(explainer, [(state, action)])
        except Exception as error:
            raise ContractError(
                f"Explaining action {action} failed ({error!r}). Accept every action from 0 to "
                f"{trial.logits.shape[1] - 1}: the audit asks about those not taken."
            ) from error


def repeatable(trial: Trial) -> None:
    """The same seed gives the same map, and any seed does if `stochastic` is False."""
    first = trial.maps(trial.ready(), trial.checked)
    _require(
        _same(first, trial.maps(trial.fit(), trial.checked)),
        "Two instances with one seed gave different maps. Draw all random numbers from a "
        "generator made from self.seed, such as torch.Generator().manual_seed(self.seed).",
    )
    _require(
        trial.cls.stochastic or _same(first, trial.maps(trial.fit(seed=1), trial.checked)),
        "The seed changes the maps, but stochastic is False. Set stochastic = True.",
    )


def order_independent(trial: Trial) -> None:
    """A map does not depend on what was explained before it."""
    forwards = trial.maps(trial.ready(), trial.checked)
    backwards = trial.maps(trial.ready(), trial.checked[::-1])[::-1]
    _require(
        _same(forwards, backwards),
        "The maps depend on the order of the calls. Keep nothing between calls, and make any "
        "random generator inside explain, from self.seed.",
    )


def batch_agrees(trial: Trial) -> None:
    """`explain_batch` gives the maps that `explain` gives."""
    states, actions = zip(*trial.checked, strict=True)
    batch = trial.ready().explain_batch(torch.stack(states), torch.tensor(actions))
    singly = trial.maps(trial.ready(), trial.checked)
    _require(
        len(batch) == len(singly) and _same(singly, np.stack([trial.map(m) for m in batch])),
        "explain_batch differs from explain. Treat each state by itself (no scaling across the "
        "batch), or remove the override.",
    )


def state_untouched(trial: Trial) -> None:
    """The state is left as it was."""
    state, action = trial.checked[0]
    given = state.clone()
    trial.ready().explain(given, action)
    _require(torch.equal(given, state), "explain changed the state. Work on state.clone().")


def policy_untouched(trial: Trial) -> None:
    """The policy keeps its weights and outputs, frozen and in eval mode."""
    explainer = trial.ready()
    trial.maps(explainer, trial.checked)
    policy, original = explainer.policy, trial.case.policy.state_dict().values()
    _require(
        all(map(torch.equal, policy.state_dict().values(), original))
        and not any(module.training for module in policy.modules())
        and not any(parameter.requires_grad for parameter in policy.parameters())
        and torch.allclose(policy(trial.case.states), trial.logits, atol=1e-5),
        "The policy was changed. Leave its weights, mode and outputs alone, and remove any hook "
        "that alters them; to experiment, use copy.deepcopy(self.policy).",
    )


def error_before_fit(trial: Trial) -> None:
    """An unfitted explainer refuses to explain."""
    explainer = trial.new()
    try:
        trial.maps(explainer, trial.checked)
    except Exception:
        return
    raise ContractError("explain gave a map before fit. Raise an error until it is fitted.")


def round_trip(trial: Trial) -> None:
    """`state_dict` and `load_state_dict` carry all that was learned."""
    cure = "state_dict must map names to tensors, and hold all that fit learns."
    state = trial.ready().state_dict()
    _require(isinstance(state, Mapping) and all(map(torch.is_tensor, state.values())), cure)
    torch.save(dict(state), stored := io.BytesIO())
    stored.seek(0)
    try:
        restored = trial.new()
        restored.load_state_dict(torch.load(stored, weights_only=True))
        maps = trial.maps(restored, trial.checked)
    except Exception as error:
        raise ContractError(f"A reloaded explainer failed ({error!r}). {cure}") from error
    _require(
        _same(maps, trial.maps(trial.ready(), trial.checked)),
        f"A reloaded explainer gave different maps. {cure}",
    )


Check = Callable[[Trial], None]
CHECKS: list[Check] = [
    valid_map,
    every_action,
    repeatable,
    order_independent,
    batch_agrees,
    state_untouched,
    policy_untouched,
]
LEARNED_CHECKS: list[Check] = [error_before_fit, round_trip]


def outcomes(
    cls: type[Explainer], case: Case, options: Mapping[str, Any]
) -> Iterator[tuple[str, str | None]]:
    """Each check's name, with its failure or None. Without a valid map, the rest are not run."""
    trial = Trial(cls, case, options)
    for step in CHECKS + (LEARNED_CHECKS if issubclass(cls, LearnedExplainer) else []):
        failure = None
        try:
            step(trial)
        except ContractError as error:
            failure = str(error)
        except Exception as error:
            failure = f"It raised {error!r}. It must work on any (C,H,W) state and any policy."
        yield step.__name__, failure
        if failure and step is valid_map:
            return


def check(cls: type[Explainer], case: Case | None = None, **options: Any) -> None:
    """Raise a `ContractError` that lists every check which `cls` fails."""
    results = outcomes(cls, case or Case.synthetic(), options)
    if failures := [f"{name}: {failure}" for name, failure in results if failure]:
        raise ContractError("\n".join(failures))


def _require(holds: bool, failure: str) -> None:
    if not holds:
        raise ContractError(failure)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=0, atol=1e-4 * np.abs(first).max())
