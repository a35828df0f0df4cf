"""What the benchmark relies on in a policy, checked once as it loads."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from agents.compound import parts_of_action
from agents.contexts import Context, bind, inputs_for, is_recurrent, parts_of, takes_others
from agents.continuous import is_continuous
from agents.errors import AgentError
from agents.policies.networks import Network, recurrent_error
from explainers.targets import is_masked
from explainers.wrappers import network_of

OTHER_GAME = "Choose the game it was trained on, or describe that one with --env file.py:function."
WRAPPER = """
class Wrapped(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, frames):
        return {}
"""
ROUNDING = 1e-4
"""A batch's size may move the outputs by this share of the largest one that is not masked."""


def check_policy(
    policy: nn.Module, name: str, game: str, states: Tensor, actions: int | None
) -> None:
    """Refuse a policy that is not one function from each of `states` to `actions` outputs.

    Without `actions`, any number of outputs will do.
    """
    _check_layers(policy, name)
    shape = tuple(states.shape[1:])
    expected = getattr(policy, "input_shape", None)
    if expected is not None and expected != shape:
        cure = _cure_for_shape(tuple(expected), shape)
        raise AgentError(f"{name} has the input shape {expected}, but {game} gives {shape}. {cure}")
    contexts = [Context()]
    if is_recurrent(policy):
        contexts.append(_later_context(policy, name, game, states))
    kind = "dimensions of action" if is_continuous(policy) else "actions"
    if parts_of_action(policy):
        kind = "logits for the parts of its action"
    for context in contexts:
        _check_function(bind(policy, context), name, game, states, actions, kind)


@torch.no_grad()
def _later_context(policy: nn.Module, name: str, game: str, states: Tensor) -> Context:
    """Return a recurrent policy's context after two steps, and refuse a memory of another form."""
    shapes = set()
    for batch in (states, states[:1]):
        memory = None
        for _ in range(2):
            try:
                _, memory = policy(*inputs_for(policy, batch), memory)
            except Exception as error:
                raise AgentError(
                    f"{name} fails on {len(batch)} states of {game}, of the shape "
                    f"{tuple(states.shape[1:])} ({_cause(error)}). Its forward(frames, memory) "
                    "must take None at an episode's start, and then the memory that it returned."
                ) from error
            parts = parts_of(memory) if isinstance(memory, Tensor | tuple) else []
            fits = [isinstance(part, Tensor) and part.shape[:1] == (len(batch),) for part in parts]
            if not fits or not all(fits):
                raise AgentError(
                    f"{name} must return (outputs, memory), where the memory is a tensor or a "
                    "tuple of tensors with the batch on axis 0. nn.LSTM and nn.GRU have it on "
                    "axis 1, so transpose theirs on the way out and on the way in."
                )
            shapes.add(tuple(part.shape[1:] for part in parts))
    if len(shapes) > 1:
        raise AgentError(f"{name} has a memory whose shape changes. Pad it to one shape.")
    return Context(memory)


def _check_function(
    policy: nn.Module, name: str, game: str, states: Tensor, actions: int | None, kind: str
) -> None:
    """Refuse a bound policy whose outputs are of the wrong kind, or depend on more than a state."""
    with torch.no_grad():
        outputs = _outputs(policy, name, game, states)
        if (outputs.shape[1], actions, kind) == (1, 2, "actions"):
            line = "torch.nn.functional.pad(self.network(frames).logit(1e-7), (1, 0))"
            raise AgentError(
                f"{name} gives one number, but {game} needs a logit for each of its two actions. "
                "If that is the probability of action 1, return it in this wrapper. If it is a "
                f"logit already, leave `.logit` out.\n{WRAPPER.format(line)}"
            )
        if actions not in (None, outputs.shape[1]):
            raise AgentError(
                f"{name} has {outputs.shape[1]} {kind}, but {game} has {actions}. {OTHER_GAME}"
            )
        _check_values(outputs, name, kind == "actions")
        if not torch.allclose(outputs, policy(states), atol=1e-5):
            raise AgentError(
                f"{name} gives different outputs for the same state. "
                "Switch off its noise, and pass any memory in and out, under is_recurrent = True."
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
    masked = is_masked(some)
    if not torch.equal(masked, is_masked(others)):
        return False
    some = some.masked_fill(masked, 0)
    others = others.masked_fill(masked, 0)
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
    """Refuse a policy that has quantized layers, or recurrent ones without saying so."""
    for layer in policy.modules():
        if isinstance(layer, nn.RNNBase | nn.RNNCellBase) and not is_recurrent(policy):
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
        cause = _cause(error)
        if only is None and not _runs_on_a_smaller_batch(policy, states):
            raise AgentError(_input_problem(policy, name, game, states, cause)) from error
        raise AgentError(
            f"{name} fails on a batch of {len(batch)} ({cause}). Let it take a batch of any "
            "size; for `torch.export`, mark axis 0 as dynamic."
        ) from error
    is_float = isinstance(outputs, Tensor) and outputs.is_floating_point()
    if not is_float or outputs.ndim != 2 or len(outputs) != len(batch):
        raise AgentError(
            f"{name} must return one (B,K) tensor of logits, Q-values or continuous actions, for "
            "a batch of any size. Wrap it in a module that returns only those, such as:\n"
            + WRAPPER.format(f"self.network(frames){_selection(outputs)}")
        )
    return outputs


def _input_problem(policy: nn.Module, name: str, game: str, states: Tensor, cause: str) -> str:
    """Say what a policy that fails is given, and what to do about it."""
    shape = tuple(states.shape[1:])
    problem = f"{name} fails on the input shape {shape} of {game} ({cause})."
    if isinstance(network_of(policy), Network):
        return f"{problem} {OTHER_GAME}"
    if any(map(takes_others, policy.modules())):
        return (
            f"{problem} Its forward(frames, others) is given a (B,C,H,W) tensor of floats in "
            "[0,1], and a dict with a batch of each other entry of the observation."
        )
    return (
        f"{problem} Its forward is given one (B,C,H,W) tensor of floats in [0,1], and must return "
        "(B,K) logits or Q-values. If it takes something else, return it in a wrapper like this:\n"
        + WRAPPER.format("self.network(frames.permute(0, 2, 3, 1))")
        + "\nThat suits one which takes (B,H,W,C). For a dict, write "
        'self.network({"obs": frames}). For one without a forward, call its layers, as in '
        f"self.network.actor(frames). Or it was made for another game. {OTHER_GAME}"
    )


def _selection(outputs: object) -> str:
    """Return the Python that is likely to pick the logits from what a module returned."""
    if isinstance(outputs, Mapping) and outputs:
        return f"[{next(iter(outputs))!r}]"
    if isinstance(outputs, tuple | list):
        return "[0]"
    if isinstance(outputs, Tensor) and outputs.ndim == 3:
        return " @ self.network.support  # The atoms' values. For quantiles, take their mean."
    return ".logits"


def _cause(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def _runs_on_a_smaller_batch(policy: nn.Module, states: Tensor) -> bool:
    for size in range(1, len(states)):
        try:
            policy(states[:size])
        except Exception:
            continue
        return True
    return False


def _check_values(outputs: Tensor, name: str, is_one_choice: bool) -> None:
    """Refuse outputs that cannot be logits, Q-values or continuous actions."""
    if not outputs.isfinite().all():
        raise AgentError(
            f"{name} returns NaN or +inf. Check its weights. If it masks actions, fill their "
            "outputs with -inf or -1e8, and do not multiply by that value."
        )
    if is_one_choice and (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-3).all():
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
