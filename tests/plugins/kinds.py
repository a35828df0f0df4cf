"""Small games and agents whose actions are continuous or compound, or need a context."""

import numpy as np
import torch
from gymnasium import Wrapper
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import TransformAction, TransformObservation
from torch import nn

from agents.games.toy import Lamps
from explainers import Explainer, LearnedExplainer

LOW = np.float32([-1, 0])
HIGH = np.float32([1, 10])


class Steered(Wrapper):
    """The lamps, with continuous actions. A corner shows the last, so every digit matters."""

    action_space = Box(LOW, HIGH)

    def step(self, action):
        assert action.dtype == np.float32 and action.shape == (2,)
        frame, *rest = self.env.step(int(action[1]) % 5)
        frame = frame.copy()
        frame[-1, 0, :8] = action.view(np.uint8)
        return frame, *rest


class Masking(Wrapper):
    """The lamps, where two or three of the five actions are legal, by turns."""

    def action_masks(self):
        return (np.arange(5) + self.env._steps) % 2 == 0


def lamps():
    return Lamps()


def steered():
    return Steered(Lamps())


def masking():
    return Masking(Lamps())


def with_dial():
    """The lamps, with a vector that is new in each state, and a number that counts the steps."""
    game = Lamps()

    def observe(frame):
        dial = game.np_random.uniform(-1, 1, 5).astype(np.float32)
        return {"lamps": frame, "dial": dial, "turn": game._steps % 3}

    space = Dict(lamps=game.observation_space, dial=Box(-1, 1, (5,)), turn=Discrete(3))
    return TransformObservation(game, observe, space)


def two_parts():
    return TransformAction(Lamps(), lambda action: action.sum(), MultiDiscrete([2, 3]))


def buttons():
    return TransformAction(Lamps(), lambda action: action[:4].sum(), MultiBinary(8))


def chain(outputs):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Conv2d(2, 4, 6, 6), nn.ReLU(), nn.Flatten(), nn.Linear(256, outputs)
    layers[0].weight.data *= 8
    layers[3].weight.data *= 4
    return nn.Sequential(*layers)


class Driver(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = chain(2)

    def forward(self, frames):
        return self.body(frames).tanh() * frames.new_tensor([1, 5]) + frames.new_tensor([0, 5])


class Remembering(nn.Module):
    """Its logits mix the present frames' with the last state's, and it counts its steps."""

    is_recurrent = True

    def __init__(self):
        super().__init__()
        self.body = chain(5)

    def forward(self, frames, memory):
        present = self.body(frames)
        self.attention = frames[:, -1:, ::4, ::4]
        if memory is None:
            memory = torch.zeros_like(present), torch.zeros_like(present[:, :1])
        past, steps = memory
        outputs = present + 0.9 * past.roll(1, 1)
        return outputs, (outputs, steps + 1)


class Dialled(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = chain(5)

    def forward(self, frames, others):
        return self.body(frames) + others["dial"] * others["turn"][:, None]


def dialled():
    return Dialled()


def in_parts():
    return chain(5)


def q_network(scale=1.0, offset=0.0):
    network = chain(5)
    network[-1].weight.data *= scale
    network[-1].bias.data = scale * network[-1].bias.data + offset
    network.outputs_q_values = True
    return network


def faint_q_network():
    return q_network(scale=0.03, offset=-2)


class Quantiles(nn.Module):
    """It is the function of `in_parts`, but has no layer with one output for each action."""

    def __init__(self):
        super().__init__()
        self.body = chain(5)
        head = self.body[-1]
        self.body[-1] = nn.Linear(256, 10)
        self.body[-1].weight.data = head.weight.data.repeat_interleave(2, 0)
        self.body[-1].bias.data = head.bias.data.repeat_interleave(2)

    def forward(self, frames):
        return self.body(frames).view(-1, 5, 2).mean(2)


def quantiles():
    return Quantiles()


def driver():
    return Driver()


def cloned():
    """A driver that is trained to play the lamps: its second dimension names the lit action."""
    game = Steered(Lamps())
    frames, targets = [], []
    for seed in range(128):
        game.reset(seed=seed)
        frame, *_ = game.step(np.random.default_rng(seed).uniform(LOW, HIGH).astype(np.float32))
        frames.append(torch.from_numpy(frame) / 255)
        targets.append([0, game.env._answer + 0.5])
    states, targets = torch.stack(frames), torch.tensor(targets)

    network = Driver()
    network.body[0].weight.data /= 8
    network.body[3].weight.data /= 16
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    with torch.enable_grad():
        for _ in range(100):
            optimizer.zero_grad()
            (network(states) - targets).square().mean().backward()
            optimizer.step()
    return network


def remembering():
    return Remembering()


def masked():
    network = chain(5)
    network.uses_action_masks = True
    return network


class Outputs(Explainer):
    """The map's first row starts with the logits that the policy gives."""

    stochastic = False

    def explain(self, state, action):
        saliency = torch.zeros(state.shape[1:])
        (logits,) = self.policy(state[None])
        saliency[0, : len(logits)] = logits
        return saliency


class ThroughNetwork(Explainer):
    """The map is the gradient times the state, taken on the user's own module."""

    stochastic = False

    def explain(self, state, action):
        inputs = state.clone().requires_grad_()
        self.network(inputs[None]).softmax(1)[0, action].backward()
        return inputs.grad * state


class Careless(LearnedExplainer):
    """It asks the policy in its fit, without saying about which samples."""

    def fit(self, train, valid):
        self.policy(train[0][0][None])

    def explain(self, state, action):
        return state[0]

    def state_dict(self):
        return {"nothing": torch.zeros(1)}

    def load_state_dict(self, state):
        pass


class Careful(Careless):
    """Its map is the share of the samples whose action the policy takes, in their contexts."""

    def fit(self, train, valid):
        agreed = []
        for samples in (train, valid):
            numbers = range(len(samples))[::-1]
            states, actions = zip(*(samples[number] for number in numbers), strict=True)
            with self.in_context(samples, numbers):
                logits = self.policy(torch.stack(states).repeat_interleave(2, dim=0))
            agreed.append(logits.argmax(1) == torch.tensor(actions).repeat_interleave(2))
        self.share = torch.cat(agreed).float().mean()

    def explain(self, state, action):
        return torch.ones_like(state[0]) * self.share

    def state_dict(self):
        return {"share": self.share}

    def load_state_dict(self, state):
        self.share = state["share"]
