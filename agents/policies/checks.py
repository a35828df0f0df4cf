"""What the benchmark relies on in a policy, checked once as it loads."""

import torch
from torch import Tensor, nn

from agents.errors import AgentError
from agents.masks import masked_actions
from agents.policies.networks import recurrent_error

OTHER_GAME = "Choose the game it was trained on, or describe that one with --env file.py:function."
ROUNDING = 1e-4
"""A batch's size may move the outputs by this share of the largest one that is not masked."""


def probe_states(first: Tensor) -> Tensor:
    """Return a game's (C,H,W) state and two of noise, whose means and spreads all differ."""
    noise = torch.rand(2, *first.shape, generator=torch.Generator().manual_seed(0))
    return torch.stack([first, noise[0], noise[1] / 4])


def check_policy(policy: nn.Module, name: str, game: str, states: Tensor, actions: int) -> None:
    """Refuse a policy that is not one function from each of `states` to `actions` logits."""
    _check_layers(policy, name)
    shape = tuple(states.shape[1:])
    expected = getattr(policy, "input_shape", None)
    if expected is not None and expected != shape:
        cure = _cure_for_shape(tuple(expected), shape)
        raise AgentError(f"{name} has the input shape {expected}, but {game} gives {shape}. {cure}")
    with torch.no_grad():
        outputs = _outputs(policy, name, game, states)
        if outputs.shape[1] != actions:
            raise AgentError(
                f"{name} has {outputs.shape[1]} actions, but {game} has {actions}. {OTHER_GAME}"
            )
        _check_values(outputs, name)
        if not torch.allclose(outputs, policy(states), atol=1e-5):
            raise AgentError(
                f"{name} gives different outputs for the same state. "
                "Switch off its noise or memory."
            )
    if getattr(policy, "has_gradients", True):
        _check_gradients(policy, name, states)
    with torch.no_grad():
        alone = torch.cat([_outputs(policy, name, game, states, state) for state in states])
    if not _differ_by_rounding(alone, outputs):
        raise AgentError(
            f"{name} gives a state other outputs in a batch than alone, so its scores would be "
            "wrong. Take each mean, deviation or norm within a state, never across axis 0."
        )


def _differ_by_rounding(some: Tensor, others: Tensor) -> bool:
    """Return whether two batches of outputs mask the same actions, and agree on the rest."""
    is_masked = masked_actions(some)
    if not torch.equal(is_masked, masked_actions(others)):
        return False
    some = some.masked_fill(is_masked, 0)
    others = others.masked_fill(is_masked, 0)
    return bool((some - others).abs().max() <= ROUNDING * others.abs().max().clamp(min=1))


def _cure_for_shape(expected: tuple[int, ...], given: tuple[int, ...]) -> str:
    """Say what to do about a policy that expects another shape than the game gives."""
    if expected[1:] != given[1:] or expected[0] % given[0]:
        return OTHER_GAME
    frames = expected[0] // given[0]
    return (
        f"It was trained on a stack of {frames} frames, so return the game under "
        f"VecFrameStack(…, {frames}) from a function, and pass --env file.py:function."
    )


def _check_layers(policy: nn.Module, name: str) -> None:
    """Refuse a policy that has recurrent or quantized layers."""
    for layer in policy.modules():
        if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
            raise recurrent_error(name)
        package = type(layer).__module__
        if package.startswith("torch.ao.") and ".quantized." in package:
            raise AgentError(
                f"{name} is quantized, so it has no gradients, and it rounds away the small "
                "changes that explainers measure. Use the float module that it was made from."
            )


def _outputs(
    policy: nn.Module, name: str, game: str, states: Tensor, only: Tensor | None = None
) -> Tensor:
    """Return the outputs for all `states`, or for `only` one of them, or say why there are none."""
    batch = states if only is None else only[None]
    try:
        outputs = policy(batch)
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        if only is None and not _runs_on_a_smaller_batch(policy, states):
            shape = tuple(states.shape[1:])
            raise AgentError(
                f"{name} fails on the input shape {shape} of {game} ({cause}). {OTHER_GAME}"
            ) from error
        raise AgentError(
            f"{name} fails on a batch of {len(batch)} ({cause}). Let it take a batch of any "
            "size; for `torch.export`, mark axis 0 as dynamic."
        ) from error
    is_float = isinstance(outputs, Tensor) and outputs.is_floating_point()
    if not is_float or outputs.ndim != 2 or len(outputs) != len(batch):
        raise AgentError(
            f"{name} must return one (B,K) tensor of logits or Q-values, for a batch of any size. "
            "Wrap it in a module that returns only those."
        )
    return outputs


def _runs_on_a_smaller_batch(policy: nn.Module, states: Tensor) -> bool:
    for size in range(1, len(states)):
        try:
            policy(states[:size])
        except Exception:
            continue
        return True
    return False


def _check_values(outputs: Tensor, name: str) -> None:
    """Refuse outputs that cannot be logits or Q-values."""
    if not outputs.isfinite().all():
        raise AgentError(
            f"{name} returns NaN or +inf. Check its weights. If it masks actions, fill their "
            "outputs with -inf or -1e8, and do not multiply by that value."
        )
    if (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-3).all():
        raise AgentError(f"{name} returns probabilities. Return the logits, before the softmax.")


def _check_gradients(policy: nn.Module, name: str, states: Tensor) -> None:
    """Refuse a policy whose outputs have no gradient with respect to the states."""
    try:
        with torch.enable_grad():
            states = states.clone().requires_grad_()
            torch.autograd.grad(policy(states).sum(), states)
    except Exception as error:
        raise AgentError(
            f"{name} has no gradients with respect to its input, and several explainers need "
            "them. Take `no_grad`, `detach`, NumPy and casts to integers out of its `forward`. "
            "Or give it the attribute has_gradients = False, and run only the other explainers."
        ) from error
