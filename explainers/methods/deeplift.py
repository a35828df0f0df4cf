"""DeepLIFT is from Shrikumar et al. (2017), "Learning Important Features Through Propagating
Activation Differences". This is its Rescale rule.

As the paper advises for a softmax, it explains the action's logit less the mean of all logits.
Masked actions are left out of that mean.

On a chain of layers it gives the map of Captum's `DeepLift`. It does not call that, which silently
breaks the rule on `x.relu()`, on residual blocks and on overlapping max-pools.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from explainers.base import Explainer
from explainers.errors import UnsupportedAgentError
from explainers.fast.layouts import sized_convolutions, with_channels_last
from explainers.interception import (
    ACTIVATIONS,
    Call,
    Intercepted,
    require_python,
    tensors_in,
)
from explainers.targets import differentiable_logits, is_masked

UNCHANGED = 1e-7
ELEMENTWISE = ACTIVATIONS | {
    *("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "square", "pow", "reciprocal", "rdiv"),
    *("abs", "erf", "sin", "cos", "nan_to_num"),
}
"""Functions of one value, to which the Rescale rule applies."""
LINEAR = {
    *("add", "radd", "iadd", "sub", "rsub", "isub", "neg", "negative", "sum", "mean", "cumsum"),
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel", "expand"),
    *("permute", "transpose", "t", "movedim", "moveaxis", "swapaxes", "swapdims", "flip", "roll"),
    *("cat", "concat", "concatenate", "stack", "hstack", "vstack", "column_stack", "repeat"),
    *("repeat_interleave", "tile", "broadcast_to", "chunk", "split", "split_with_sizes", "unbind"),
    *("tensor_split", "getitem", "setitem", "select", "slice", "narrow", "index", "index_select"),
    *("gather", "take_along_dim", "scatter", "index_put", "index_fill", "where", "masked_fill"),
    *("pad", "constant_pad_nd", "unfold", "fold", "pixel_shuffle", "pixel_unshuffle"),
    *("interpolate", "avg_pool1d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool1d"),
    *("adaptive_avg_pool2d", "adaptive_avg_pool3d", "upsample_nearest2d", "upsample_bilinear2d"),
    *("clone", "copy", "to_copy", "contiguous", "alias", "as_tensor", "requires_grad", "cpu"),
    *("cuda", "float", "double", "half", "bfloat16", "type"),
    "get",  # This reads an attribute, such as `x.T`.
    # The policy is in eval mode, in which these are linear too.
    *("batch_norm", "native_batch_norm_legit_no_training", "dropout", "dropout1d", "dropout2d"),
    *("dropout3d", "feature_dropout", "alpha_dropout"),
}
PRODUCTS = {
    *("mul", "rmul", "imul", "div", "matmul", "rmatmul", "mm", "bmm", "mv", "addmm", "einsum"),
    *("tensordot", "linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d", "convolution"),
}
"""Functions that are linear as long as only one operand depends on the state."""
CONVERSIONS = {"to", "type_as", "view_as", "reshape_as", "expand_as"}
"""Linear functions of their first operand, which take only a shape or a type from the second."""
CONSTANTS = {
    *("zeros_like", "ones_like", "full_like", "empty_like"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor"),
    *("isneginf", "isinf", "isfinite", "isnan"),
}
"""Functions whose result no pixel changes: they read a shape, or find the masked actions."""
NORMALISERS = {"log_softmax", "logsumexp"}
"""Functions that need no rule where all they do is to shift every logit alike."""


class DeepLift(Explainer):
    """The map shares out the change from the reference among the pixels, layer by layer."""

    title = "DeepLIFT"
    stochastic = False
    version = 2
    signed = True
    averages_channels = True
    citation = """@inproceedings{shrikumar2017learning,
  title={Learning Important Features Through Propagating Activation Differences},
  author={Shrikumar, Avanti and Greenside, Peyton and Kundaje, Anshul},
  booktitle={ICML}, year={2017}}"""

    @dataclass(frozen=True)
    class Options:
        frames: bool = False
        """Whether to give a (C,H,W) map, which tells the frames apart."""

    @torch.enable_grad()
    def explain(self, state: Tensor, action: int) -> Tensor:
        require_python(self.policy, self.title)
        pair = torch.stack([state, self.reference(state)]).detach()
        with sized_convolutions(pair):
            shares = with_channels_last(partial(self._shares, action), pair, self.policy)
        return shares.contiguous() if self.options.frames else shares.mean(0)

    def _shares(self, action: int, pair: Tensor) -> Tensor:
        """Return the (C,H,W) float64 shares, given the state stacked on its reference."""
        change = pair[0] - pair[1]
        rules = _Rules(pair.requires_grad_())
        with Intercepted(rules):
            logits = differentiable_logits(self.policy, pair)
        rules.require_rules_for(logits)

        legal = ~is_masked(logits).any(0)
        if not legal[action]:  # No pixel can change a masked action's probability.
            return torch.zeros_like(change, dtype=torch.float64)
        legal_logits = logits[:, legal].double()
        scores = logits[:, action].double() - legal_logits.mean(1)
        rules.require_normalisers_to_cancel(scores[0])
        (multipliers,) = torch.autograd.grad(scores[0], pair)
        shares = (multipliers[0] * change).double()
        _require_sum(shares, scores[0] - scores[1], legal_logits, rules.epsilon)
        return shares


class _Rescale(torch.autograd.Function):
    """This gives the outputs of a state and its reference Δoutput/Δinput as their gradient.

    Where the input is unchanged, they keep their own gradient, which is that ratio's limit.
    """

    @staticmethod
    def forward(context: Any, inputs: Tensor, outputs: Tensor) -> Tensor:
        input_change = torch.sub(*inputs.chunk(2))
        output_change = torch.sub(*outputs.chunk(2))
        unchanged = input_change.abs() <= UNCHANGED
        ratios = (output_change / input_change).masked_fill_(unchanged, 0)
        context.factors = ratios, unchanged.to(outputs.dtype)
        return outputs.clone()

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, ...]:
        return tuple(slopes[0] * torch.cat([half, half]) for half in context.factors)


def rescale_max_pool(input: Tensor, *settings: Any, **keywords: Any) -> Tensor:
    """Max-pool, giving a window's change to its largest input in the state or the reference."""
    outputs, places = F.max_pool2d(input, *settings, **keywords | {"return_indices": True})
    of_state, of_reference = outputs.chunk(2)
    in_state, in_reference = places.chunk(2)
    winners = torch.where(of_state >= of_reference, in_state, in_reference).repeat(2, 1, 1, 1)
    largest = input.flatten(2).gather(2, winners.flatten(2)).view(outputs.shape)
    return _Rescale.apply(largest, outputs)


class _Dependent(NamedTuple):
    """This is a tensor that depends on the state. Holding it keeps its id from being reused."""

    tensor: Tensor
    unknown: str
    """The first operation without a rule on the way from the state, or "" if there is none."""


class _Rules:
    """This runs each call of the policy under its rule, and notes the calls that have none."""

    def __init__(self, pair: Tensor) -> None:
        self.dependents = {_memory_of(pair): _Dependent(pair, "")}
        self.normalisers: list[tuple[str, Tensor]] = []
        self.epsilon = 0.0
        """The rounding error of the coarsest type in which the policy computes."""

    def __call__(self, call: Call) -> Any:
        operands = self._dependent_operands(call)
        if not operands:
            return call.run()
        result = _run_under_rule(call, operands)
        outputs = tensors_in([call.args[0] if call.name == "setitem" else result])
        if not outputs:
            return result

        inherited = [self.dependents[_memory_of(operand)].unknown for operand in operands]
        unknown = next(filter(None, inherited), "")
        if call.name in NORMALISERS and result.ndim == 2 and result.requires_grad:
            self.normalisers.append((call.name, result))
        elif not unknown:
            unknown = _operation_without_rule(call, operands, outputs[0])
        for output in outputs:
            self.dependents[_memory_of(output)] = _Dependent(output, unknown)
            if output.is_floating_point():
                self.epsilon = max(self.epsilon, torch.finfo(output.dtype).eps)
        return result

    def require_rules_for(self, logits: Tensor) -> None:
        """Refuse the agent if an operation without a rule lies between the state and the logits."""
        dependent = self.dependents.get(_memory_of(logits))
        if dependent and dependent.unknown:
            raise _no_rule_for(dependent.unknown)

    def require_normalisers_to_cancel(self, score: Tensor) -> None:
        """Refuse the agent if shifting a normaliser's whole row would change the score."""
        for name, output in self.normalisers:
            (slopes,) = torch.autograd.grad(score, output, retain_graph=True, allow_unused=True)
            if slopes is None:
                continue
            # A row of log_softmax cancels within itself, and logsumexp against the logits.
            size = slopes.abs().sum() if name == "log_softmax" else 1
            if slopes.sum(1).abs().max() > 8 * self.epsilon * size:
                raise _no_rule_for(name)

    def _dependent_operands(self, call: Call) -> list[Tensor]:
        """List the operands that depend on the state, and whose values the call reads."""
        if call.name in CONSTANTS:
            return []
        tensors = call.tensors[:1] if call.name in CONVERSIONS else call.tensors
        return [tensor for tensor in tensors if _memory_of(tensor) in self.dependents]


def _run_under_rule(call: Call, operands: list[Tensor]) -> Any:
    """Make a call. If the Rescale rule covers it, its gradient becomes the rule's multiplier."""
    inputs = operands[0]
    if len(operands) > 1 or not inputs.requires_grad:
        return call.run()
    if call.name == "max_pool2d":
        return rescale_max_pool(*call.args, **call.kwargs)
    if call.name not in ELEMENTWISE or len(inputs) % 2:  # An odd length holds no pairs.
        return call.run()
    copy = inputs.clone()
    outputs = call.replacing(inputs, copy).run()
    rescaled = _Rescale.apply(inputs, outputs)
    works_in_place = outputs is copy
    return inputs.copy_(rescaled) if works_in_place else rescaled


def _operation_without_rule(call: Call, operands: list[Tensor], output: Tensor) -> str:
    """Describe a call if DeepLIFT has no rule for it, and return "" if it has one."""
    name = call.name
    if name == "div" and operands[-1] is not call.args[0]:
        return "div by a value that depends on the state"
    if name in PRODUCTS or name in ELEMENTWISE:
        if len(operands) > 1:
            return f"{name} of two values that depend on the state"
    elif name not in LINEAR and name not in CONVERSIONS and name != "max_pool2d":
        return name
    if not output.requires_grad:
        return f"{name} without gradients"
    return ""


def _no_rule_for(operation: str) -> UnsupportedAgentError:
    return UnsupportedAgentError(f"the agent uses {operation}, for which DeepLIFT has no rule")


def _require_sum(shares: Tensor, change: Tensor, logits: Tensor, epsilon: float) -> None:
    """Refuse shares that miss the score's change, as when a branch leaves torch for NumPy."""
    tolerance = 4 * epsilon**0.5 * shares.abs().sum() + 64 * epsilon * logits.abs().max()
    if abs(shares.sum() - change) > tolerance:
        raise UnsupportedAgentError(
            "DeepLIFT's shares do not add up to the change in the agent's output, so the agent "
            "computes something that DeepLIFT cannot follow"
        )


def _memory_of(tensor: Tensor) -> int:
    """Return a number that a tensor shares with its views, since writing to one changes all."""
    return id(tensor if tensor._base is None else tensor._base)
