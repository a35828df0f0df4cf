"""The networks that are rebuilt from their weights alone."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from agents.compound import Parts
from agents.contexts import Memory
from agents.errors import AgentError
from agents.policies.sb3_inputs import Entries, OnlyEntry
from agents.policies.weights import OWN_MODULE

Weights = Mapping[str, Tensor]


class Network(nn.Sequential):
    """Runs a plain chain of layers, and says what its input and its outputs are."""

    outputs_q_values = False
    uses_action_masks = False
    is_continuous = False
    is_critic = False
    """Whether its one output is the value of the state."""
    action_parts: Parts | None = None
    input_shape: tuple[int, ...] | None = None


class LstmStep(nn.Module):
    """Takes one step of a stack of LSTM layers, whose memory is two (B,layers,size) tensors."""

    def __init__(self, weights: Weights, name: str) -> None:
        """Copy the weights of the `nn.LSTM` that is stored under `name`."""
        super().__init__()
        self.cells = nn.ModuleList()
        while (key := f"{name}.weight_ih_l{len(self.cells)}") in weights:
            gates, inputs = weights[key].shape
            cell = nn.LSTMCell(inputs, gates // 4, device="meta")
            own = {}
            for part in cell.state_dict():
                own[part] = weights[f"{name}.{part}_l{len(self.cells)}"].float().clone()
            cell.load_state_dict(own, assign=True)
            self.cells.append(cell)

    def forward(self, features: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        hiddens, contents = [], []
        for layer, cell in enumerate(self.cells):
            before = None if memory is None else (memory[0][:, layer], memory[1][:, layer])
            features, content = cell(features, before)
            hiddens.append(features)
            contents.append(content)
        return features, (torch.stack(hiddens, 1), torch.stack(contents, 1))


class RecurrentNetwork(Network):
    """Runs a chain of layers, of which one is an `LstmStep`."""

    is_recurrent = True
    forgets_at_lost_life = True
    """Stable-Baselines3's Atari wrappers make an episode of each life."""

    def forward(self, values: Tensor, memory: Memory = None) -> tuple[Tensor, Memory]:
        return _through(self, values, memory)


class DictNetwork(Network):
    """Runs a chain whose first layer also takes the other entries of a `Dict` observation."""

    @property
    def is_recurrent(self) -> bool:
        return any(isinstance(layer, LstmStep) for layer in self)

    def forward(  # type: ignore[override]
        self, states: Tensor, others: Mapping[str, Tensor], memory: Memory = None
    ) -> Tensor | tuple[Tensor, Memory]:
        first, *rest = self
        outputs, memory = _through(rest, first(states, others), memory)
        return (outputs, memory) if self.is_recurrent else outputs


def _through(layers: Iterable[nn.Module], values: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
    for layer in layers:
        if isinstance(layer, LstmStep):
            values, memory = layer(values, memory)
        else:
            values = layer(values)
    return values, memory


def with_lstm(features: Network, weights: Weights, critic: bool) -> Network:
    """Add what follows the features in a RecurrentPPO's actor or critic. They may share an LSTM."""
    if critic and "critic.weight" in weights:  # This critic has no memory.
        return Network(*features, linear(weights, "critic"))
    has_own = critic and "lstm_critic.weight_ih_l0" in weights
    return RecurrentNetwork(
        *features, LstmStep(weights, "lstm_critic" if has_own else "lstm_actor")
    )


def with_entries(network: Network, entries: Entries) -> Network:
    """Return the network behind a first layer that gives it a `Dict` observation."""
    if len(entries.names) == 1:
        network.insert(0, OnlyEntry(entries))
        return network
    whole = DictNetwork(entries, *network)
    whole.outputs_q_values = network.outputs_q_values
    whole.uses_action_masks = network.uses_action_masks
    whole.action_parts = network.action_parts
    whole.is_critic = network.is_critic
    return whole


class IntoBounds(nn.Module):
    """Brings continuous actions within their bounds, as Stable-Baselines3 does before a step.

    It stretches actions that a tanh has `squashed` into [−1,1], and clips any others.
    """

    def __init__(self, low: np.ndarray, high: np.ndarray, squashed: bool) -> None:
        super().__init__()
        self.low = nn.Buffer(torch.tensor(low, dtype=torch.float32))
        self.high = nn.Buffer(torch.tensor(high, dtype=torch.float32))
        self.squashed = squashed

    def forward(self, actions: Tensor) -> Tensor:
        if self.squashed:
            return self.low + 0.5 * (actions + 1) * (self.high - self.low)
        return actions.clamp(self.low, self.high)


def conv(weights: Weights, name: str, stride: int, padding: int = 0) -> nn.Module:
    """Return a convolution with the weights that are stored under `name`."""
    out_channels, channels, size, _ = weights[f"{name}.weight"].shape
    layer = nn.Conv2d(channels, out_channels, size, stride, padding, device="meta")
    return _filled(layer, weights, name)


def linear(weights: Weights, name: str) -> nn.Module:
    """Return a linear layer with the weights that are stored under `name`."""
    outputs, inputs = weights[f"{name}.weight"].shape
    return _filled(nn.Linear(inputs, outputs, device="meta"), weights, name)


def mean_of_quantiles(head: nn.Module, actions: int) -> nn.Module:
    """Return the linear layer that gives Q-values, from QR-DQN's last one, which gives quantiles.

    The mean of linear functions is linear, so the network stays a plain chain.
    """
    weights = {}
    for part, values in head.state_dict().items():
        weights[f"mean.{part}"] = values.unflatten(0, (-1, actions)).mean(0)
    return linear(weights, "mean")


def _filled(layer: nn.Module, weights: Weights, name: str) -> nn.Module:
    own = {part: weights[f"{name}.{part}"].float().clone() for part in ("weight", "bias")}
    layer.load_state_dict(own, assign=True)
    return layer


def nature_cnn(weights: Weights, convs: str, dense: str) -> list[nn.Module]:
    """Return the feature layers of Mnih et al. (2015), from `convs`.0, .2, .4 and `dense`."""
    layers: list[nn.Module] = []
    for index, stride in ((0, 4), (2, 2), (4, 1)):
        layers += [conv(weights, f"{convs}.{index}", stride), nn.ReLU()]
    return [*layers, nn.Flatten(), linear(weights, dense), nn.ReLU()]


def from_state_dict(tensors: Weights, name: str, critic: bool = False) -> Network:
    """Rebuild the one network among a file's tensors, or its `critic`, whatever lies around it."""
    if any("features_extractor." in key for key in tensors):
        raise AgentError(
            f"{name} has a Stable-Baselines3 policy's weights without its settings. "
            f"Pass the zip that `model.save` wrote. If the network is not SB3's: {OWN_MODULE}"
        )
    first_layers = [re.fullmatch(r"(.*\.|)(?:network\.0|conv1)\.weight", key) for key in tensors]
    prefixes = [match[1] for match in first_layers if match]
    acting = [prefix for prefix in prefixes if "target" not in prefix.lower()] or prefixes
    networks = {}
    for prefix in acting:
        under_prefix = {
            key.removeprefix(prefix): tensor
            for key, tensor in tensors.items()
            if key.startswith(prefix)
        }
        with suppress(KeyError, ValueError, RuntimeError):  # Such as a layer without a bias.
            if (network := _recognise(under_prefix, critic)) is not None:
                networks[prefix.removesuffix(".")] = network
    if len(networks) > 1:
        raise AgentError(
            f"{name} holds several networks: {', '.join(networks)}. "
            "Save the state dict of the one that plays, alone."
        )
    if networks and len(acting) == 1:
        return next(iter(networks.values()))
    if any("lstm" in key or "gru" in key for key in tensors):
        raise recurrent_error(name)
    raise AgentError(f"{name} is neither CleanRL's NatureCNN nor the Mario network. {OWN_MODULE}")


def _recognise(weights: Weights, critic: bool) -> Network | None:
    """Rebuild CleanRL's Atari PPO or DQN network, or the Mario network, if it is one of them."""
    layers = {key.rpartition(".")[0] for key in weights} - {"critic", "critic_linear"}
    features = {f"network.{index}" for index in (0, 2, 4, 7)}
    if layers - features in ({"actor"}, {"network.9"}) and features < layers:
        (head,) = layers - features
        network = Network(*nature_cnn(weights, "network", "network.7"), linear(weights, head))
        network.outputs_q_values = head != "actor"
        if critic and "critic.weight" in weights:
            network[-1] = linear(weights, "critic")
            network.is_critic = True
        return network
    if layers == {"conv1", "conv2", "conv3", "conv4", "linear", "actor_linear"}:
        network = Network()
        for index in range(1, 5):
            network.extend([conv(weights, f"conv{index}", stride=2, padding=1), nn.ReLU()])
        network.extend([nn.Flatten(), linear(weights, "linear"), linear(weights, "actor_linear")])
        if critic and "critic_linear.weight" in weights:
            network[-1] = linear(weights, "critic_linear")
            network.is_critic = True
        return network
    return None


def toy_network() -> Network:
    """Return a network that sums the brightness of each action's lamps in the toy game.

    Action 0 wins when no lamp is seen.
    """
    from agents.games.toy import ACTIONS, SHAPE, lamps_of

    wiring = torch.tensor(np.stack([lamps_of(action).ravel() for action in range(ACTIONS)]))
    wiring[0] = False
    weights = {
        "frames.weight": torch.full((1, SHAPE[0], 1, 1), 1 / SHAPE[0]),
        "frames.bias": torch.zeros(1),
        "lamps.weight": wiring * 0.25,
        "lamps.bias": torch.eye(ACTIONS)[0],
    }
    return Network(conv(weights, "frames", stride=1), nn.Flatten(), linear(weights, "lamps"))


def recurrent_error(name: str) -> AgentError:
    return AgentError(
        f"{name} has recurrent layers, but does not say how to carry their memory. Write a module "
        "with is_recurrent = True, whose forward(frames, memory) returns (outputs, memory), and "
        "pass --agent file.py:function."
    )
