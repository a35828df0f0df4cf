"""These classes are the interface that every explainer implements."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from explainers.errors import ExplainerError
from explainers.options import resolve_options
from explainers.wrappers import network_of

Reference = Callable[[Tensor], Tensor]
FAR_TOO_BRIGHT = 10
"""Noise may take a state a little above 1, but not to this."""


class Explainer:
    """An explainer says which pixels of a state matter for an action.

    A map may depend on the options, the seed, the weights, the state and the action, and on nothing
    else: not on the order of the calls, nor on what shares a batch.

    `policy` is a frozen, differentiable module in eval mode, from (B,C,H,W) in [0,1] to (B,K)
    logits or Q-values. `reference(states)` is what one state or a batch shows when masked out.

    `network` is the user's own module, which runs whenever `policy` is called. A subclass may use
    that name for a network of its own.
    """

    title: ClassVar[str] = ""
    """The name for readers, such as `Grad-CAM`. Without one, tables show the label."""
    version: ClassVar[int] = 1
    """Raise it when the maps change for a cause outside the source, such as a file of weights."""
    stochastic: ClassVar[bool] = True
    """False if the seed has no effect, so that one seed serves for all."""
    outputs_mask: ClassVar[bool] = False
    """True if the map is a mask in [0,1], which is then not rescaled."""
    signed: ClassVar[bool] = False
    """True if zero means no effect, and a negative value is evidence against the action. The soft
    mask is then the positive part over its maximum. It excludes `outputs_mask`."""
    averages_channels: ClassVar[bool] = False
    """True if the map is the mean over the channels of shares that add up to a change."""
    scales_with_frame: ClassVar[bool] = False
    """True if its options are lengths in an 84×84 state, which it scales to any other."""
    citation: ClassVar[str] = ""
    """One or more BibTeX entries, the method's own paper first."""
    check_options: ClassVar[Mapping[str, Any]] = {}
    """Smaller budgets under which `check` takes seconds."""

    @dataclass(frozen=True)
    class Options:
        """Options are JSON values with defaults, which `--set name.option=value` overrides."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Make every built-in refuse a state of bytes, of which it would draw a wrong map."""
        super().__init_subclass__(**keywords)
        if cls.__module__.startswith("explainers.") and "explain" in vars(cls):
            cls.explain = _with_checked_state(cls.explain)  # type: ignore[method-assign]

    def __init__(
        self,
        policy: nn.Module,
        reference: Tensor | Reference,
        *,
        seed: int = 0,
        options: Any = None,
    ) -> None:
        self.policy = policy
        if not hasattr(type(self), "network") and not hasattr(self, "network"):
            self.network: Any = network_of(policy)
        self.reference: Reference = (
            reference if callable(reference) else _fixed_reference(reference)
        )
        self.seed = seed
        if not isinstance(options, self.Options):
            options = resolve_options(type(self), options or {})
        self.options: Any = options

    @classmethod
    def title_with(cls, options: Any) -> str:
        """Return the title that the class itself sets. A variant of RISE is not called RISE."""
        return str(vars(cls).get("title", ""))

    def explain(self, state: Tensor, action: int) -> Any:
        """Return a finite (H,W) or (C,H,W) map for a (C,H,W) state. Higher matters more.

        Every built-in returns a float64 tensor on the state's device. It is (H,W), unless the
        built-in's option `frames` is set.
        """
        raise NotImplementedError(f"{type(self).__name__} must define explain(state, action).")

    def explain_batch(self, states: Tensor, actions: Tensor) -> Any:
        """Return one map for each of the (B,C,H,W) states and its action."""
        maps = []
        for state, action in zip(states, actions, strict=True):
            saliency = self.explain(state, int(action))
            if not torch.is_tensor(saliency):
                saliency = torch.tensor(np.array(saliency))
            maps.append(saliency)
        return torch.stack(maps)


class Checkpoint:
    """A checkpoint lets a long fit go on after a kill. Outside a run, it keeps nothing."""

    def load(self) -> dict[str, Any] | None:
        """Return the state that this very fit last saved, or None if it starts afresh.

        It also puts the global generators of torch, NumPy and Python back to where they were.
        """
        return None

    def save(self, state: dict[str, Any], progress: str = "") -> None:
        """Offer all that the fit needs to go on, and a few words for the line of progress.

        Call it as often as you like, since it writes only every few minutes. `state` may hold
        tensors, numbers, text, lists and dicts.
        """


class LearnedExplainer(Explainer):
    """A learned explainer is fitted first. Until then, `explain` must raise an error."""

    checkpoint: Any = Checkpoint()
    """A run sets this before `fit`. A subclass may use the name for something of its own."""
    fit_notes: Mapping[str, Any] = {}
    """`fit` may set this to JSON that its record should hold, such as the epochs that it took."""

    def fit(self, train: Dataset, valid: Dataset) -> None:
        """Learn from datasets of (state, action), which never hold a test state."""
        raise NotImplementedError(f"{type(self).__name__} must define fit(train, valid).")

    def in_context(self, samples: Any, numbers: Iterable[int]) -> AbstractContextManager[None]:
        """Give `policy` the memory and legal actions of some samples, within a `with` block.

        `samples` is a dataset that `fit` was given, and `numbers` are n places in it. In the block,
        a batch for `policy` must hold equally many copies of each sample, one sample after another.
        An agent that needs no such context is left as it is.
        """
        if hasattr(samples, "in_context"):
            return samples.in_context([int(number) for number in numbers])
        return nullcontext()

    def state_dict(self) -> dict[str, Tensor]:
        """Return all that `fit` learned."""
        raise NotImplementedError(f"{type(self).__name__} must define state_dict().")

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Make a new instance explain as the one that gave `state` does."""
        raise NotImplementedError(f"{type(self).__name__} must define load_state_dict(state).")

    def forecast_fit(self, state: Tensor, train_size: int) -> float:
        """Estimate the seconds that `fit` would take on such states, or return NaN if unknown."""
        return math.nan


def _with_checked_state(explain: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(explain)
    def checked(self: Explainer, state: Tensor, action: int) -> Any:
        if not (torch.is_tensor(state) and state.is_floating_point()) or _holds_bytes(state):
            raise ExplainerError(
                "A state must be a (C,H,W) tensor of floats in [0,1]. For pixels from 0 to 255, "
                "pass torch.as_tensor(pixels) / 255."
            )
        return explain(self, state, action)

    return checked


def _holds_bytes(state: Tensor) -> bool:
    """Tell whether floats are on the scale of 0 to 255. A dark image then has whole numbers."""
    brightest = float(state.detach().max())
    return brightest > FAR_TOO_BRIGHT or (brightest > 1 and torch.equal(state, state.round()))


def _fixed_reference(image: Any) -> Reference:
    """Return a function that gives the same image as the reference of every state."""
    fixed = torch.as_tensor(image)
    return lambda states: fixed.to(states).expand_as(states).clone()
