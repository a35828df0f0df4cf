"""Every explainer must pass these checks. Each names a cure when it fails."""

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
from explainers.diagnosis import describe_error
from explainers.errors import ContractError, UnsupportedAgentError
from explainers.maps import as_map
from explainers.options import resolve_options

CHECKED_STATES = 3
VALIDATION_STATES = 8


@dataclass(frozen=True)
class Case:
    """A case is a small policy, with (n,C,H,W) states to check on and to fit on."""

    policy: nn.Module
    reference: Reference
    states: Tensor

    @classmethod
    def synthetic(cls, channels: int = 4) -> "Case":
        """Make states of bright blocks on black, and a small random network with three actions."""
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers = nn.Conv2d(channels, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 8 * 10, 3)
            lit = (torch.rand(48, 1, 8, 10) < 0.2).float().kron(torch.ones(4, 4))
            states = lit * torch.randint(64, 256, (48, channels, 32, 40)) / 255
        return cls(nn.Sequential(*layers).eval().requires_grad_(False), torch.zeros_like, states)


class Candidate:
    """A candidate is the explainer class under check, with the means to build it and call it."""

    def __init__(self, cls: type[Explainer], case: Case, options: Mapping[str, Any]) -> None:
        self.cls = cls
        self.case = case
        self.options = resolve_options(cls, {**cls.check_options, **options})
        self.logits = case.policy(case.states)
        self.samples = list(zip(case.states, self.logits.argmax(1).tolist(), strict=True))
        self.questions = self.samples[:CHECKED_STATES]

    def unfitted(self, seed: int = 0) -> Any:
        """Return a new explainer, with a copy of the policy."""
        policy = copy.deepcopy(self.case.policy)
        return self.cls(policy, self.case.reference, seed=seed, options=self.options)

    def fit(self, seed: int = 0) -> Any:
        """Return a new explainer, which is fitted if it is a learned one."""
        explainer = self.unfitted(seed)
        if isinstance(explainer, LearnedExplainer):
            samples: Any = copy.deepcopy(self.samples[CHECKED_STATES:])
            explainer.fit(samples[VALIDATION_STATES:], samples[:VALIDATION_STATES])
        return explainer

    @cached_property
    def fitted(self) -> Any:
        return self.fit()

    def fresh(self) -> Any:
        """Return an explainer that is ready to call, and has explained nothing yet."""
        if issubclass(self.cls, LearnedExplainer):
            return copy.deepcopy(self.fitted)
        return self.unfitted()

    def maps(self, explainer: Explainer, samples: list[tuple[Tensor, int]]) -> np.ndarray:
        """Return the (n,H,W) maps of pairs of a state and an action, explained in turn."""
        maps = []
        for state, action in samples:
            maps.append(self.checked_map(explainer.explain(state.clone(), action)))
        return np.stack(maps)

    def checked_map(self, output: Any) -> np.ndarray:
        return as_map(output, tuple(self.case.states.shape[1:]), self.cls.outputs_mask)


def valid_map(candidate: Candidate) -> None:
    """The map has the state's shape, is finite, and is of the kind that the class declares."""
    _require(
        not (candidate.cls.signed and candidate.cls.outputs_mask),
        "Both signed and outputs_mask are set, but a mask has no negative values. Unset one.",
    )
    maps = candidate.maps(candidate.fresh(), candidate.questions)
    only_negative = maps.min() < 0 and maps.max() <= 0
    _require(
        not (candidate.cls.signed and only_negative),
        "signed is set, but the maps of the actions taken hold only evidence against them, so "
        "their soft masks are empty. Flip the sign, or set signed = False.",
    )


def every_action(candidate: Candidate) -> None:
    """Any action can be explained, not only the one taken."""
    explainer = candidate.fresh()
    state, _ = candidate.questions[0]
    for action in range(candidate.logits.shape[1]):
        try:
            candidate.maps(explainer, [(state, action)])
        except Exception as error:
            raise ContractError(
                f"Explaining action {action} failed. {describe_error(error, candidate.cls)} "
                f"Accept every action from 0 to {candidate.logits.shape[1] - 1}: the audit asks "
                "about those not taken."
            ) from error


def repeatable(candidate: Candidate) -> None:
    """The same seed gives the same map, and any seed does if `stochastic` is False."""
    first = candidate.maps(candidate.fresh(), candidate.questions)
    _require(
        _same(first, candidate.maps(candidate.fit(), candidate.questions)),
        "Two instances with one seed gave different maps. Draw all random numbers from a "
        "generator made from self.seed, such as torch.Generator().manual_seed(self.seed).",
    )
    _require(
        candidate.cls.stochastic
        or _same(first, candidate.maps(candidate.fit(seed=1), candidate.questions)),
        "The seed changes the maps, but stochastic is False. Set stochastic = True.",
    )


def order_independent(candidate: Candidate) -> None:
    """A map does not depend on what was explained before it."""
    forwards = candidate.maps(candidate.fresh(), candidate.questions)
    backwards = candidate.maps(candidate.fresh(), candidate.questions[::-1])[::-1]
    _require(
        _same(forwards, backwards),
        "The maps depend on the order of the calls. Keep nothing between calls, and make any "
        "random generator inside explain, from self.seed.",
    )


def batch_agrees(candidate: Candidate) -> None:
    """`explain_batch` gives the maps that `explain` gives."""
    states, actions = zip(*candidate.questions, strict=True)
    batch = candidate.fresh().explain_batch(torch.stack(states), torch.tensor(actions))
    singly = candidate.maps(candidate.fresh(), candidate.questions)
    _require(
        len(batch) == len(singly)
        and _same(singly, np.stack([candidate.checked_map(m) for m in batch])),
        "explain_batch differs from explain. Treat each state by itself (no scaling across the "
        "batch), or remove the override.",
    )


def state_untouched(candidate: Candidate) -> None:
    """The state is left as it was."""
    state, action = candidate.questions[0]
    given = state.clone()
    candidate.fresh().explain(given, action)
    _require(torch.equal(given, state), "explain changed the state. Work on state.clone().")


def policy_untouched(candidate: Candidate) -> None:
    """The policy keeps its weights and outputs, frozen and in eval mode."""
    explainer = candidate.fresh()
    candidate.maps(explainer, candidate.questions)
    policy = explainer.policy
    original = candidate.case.policy.state_dict().values()
    _require(
        all(map(torch.equal, policy.state_dict().values(), original))
        and not any(module.training for module in policy.modules())
        and not any(parameter.requires_grad for parameter in policy.parameters())
        and torch.allclose(policy(candidate.case.states), candidate.logits, atol=1e-5),
        "The policy was changed. Leave its weights, mode and outputs alone, and remove any hook "
        "that alters them; to experiment, use copy.deepcopy(self.policy).",
    )


def error_before_fit(candidate: Candidate) -> None:
    """An unfitted explainer refuses to explain."""
    explainer = candidate.unfitted()
    try:
        candidate.maps(explainer, candidate.questions)
    except Exception:
        return
    raise ContractError("explain gave a map before fit. Raise an error until it is fitted.")


def round_trip(candidate: Candidate) -> None:
    """`state_dict` and `load_state_dict` carry all that was learned."""
    cure = "state_dict must map names to tensors, and hold all that fit learns."
    state = candidate.fresh().state_dict()
    _require(isinstance(state, Mapping) and all(map(torch.is_tensor, state.values())), cure)
    stored = io.BytesIO()
    torch.save(dict(state), stored)
    stored.seek(0)
    try:
        restored = candidate.unfitted()
        restored.load_state_dict(torch.load(stored, weights_only=True))
        maps = candidate.maps(restored, candidate.questions)
    except Exception as error:
        cause = describe_error(error, candidate.cls)
        raise ContractError(f"A reloaded explainer failed. {cause} {cure}") from error
    _require(
        _same(maps, candidate.maps(candidate.fresh(), candidate.questions)),
        f"A reloaded explainer gave different maps. {cure}",
    )


Check = Callable[[Candidate], None]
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
    """Yield each check's name, with its failure or None. Without a valid map, stop there."""
    candidate = Candidate(cls, case, options)
    checks = list(CHECKS)
    if issubclass(cls, LearnedExplainer):
        checks += LEARNED_CHECKS
    for run_check in checks:
        failure = None
        try:
            run_check(candidate)
        except ContractError as error:
            failure = str(error)
        except UnsupportedAgentError as error:
            failure = f"It does not apply here, because {error}. Check it with another agent."
        except (Exception, SystemExit) as error:
            failure = describe_error(error, cls)
        yield run_check.__name__, failure
        if failure and run_check is valid_map:
            return


def remarks(cls: type[Explainer], case: Case, options: Mapping[str, Any]) -> list[str]:
    """Return what is allowed, but worth knowing, of an explainer that keeps the contract."""
    candidate = Candidate(cls, case, options)
    explainer = candidate.fresh()
    actions = range(candidate.logits.shape[1])
    for state, _ in candidate.questions:
        first, *others = candidate.maps(explainer, [(state, action) for action in actions])
        if not all(_same(first, other) for other in others):
            return []
    return [
        "The map is the same for every action, so it scores 0.5 on real causes, as chance does. "
        "If that is not meant, use the argument `action` of explain."
    ]


def check(cls: type[Explainer], case: Case | None = None, **options: Any) -> None:
    """Raise a `ContractError` that lists every check which `cls` fails."""
    results = outcomes(cls, case or Case.synthetic(), options)
    failures = [f"{name}: {failure}" for name, failure in results if failure]
    if failures:
        raise ContractError("\n".join(failures))


def _require(holds: bool, failure: str) -> None:
    if not holds:
        raise ContractError(failure)


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=0, atol=1e-4 * np.abs(first).max())
