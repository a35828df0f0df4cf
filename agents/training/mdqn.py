"""Munchausen DQN (Vieillard, Pietquin and Geist, 2020), with n-step returns and a dueling head.

Its policy is softmax(Q / TAU). So the agent ships as logits, like a PPO agent, and its action
probabilities mean what they say; the softmax of a plain DQN's values is all but uniform.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticCnnPolicy
from torch import Tensor
from torch.nn import functional as F

from agents.training.emulators import Emulators
from agents.training.network import policy_options
from agents.training.recipe import Recipe

COPIES = 64
BATCH = 512
"""One update follows each step of all the copies."""
LEARNING_RATE = 2.5e-4
GAMMA = 0.99
N_STEPS = 5
TAU = 0.03
ALPHA = 0.9
MOST_RANDOM, LEAST_RANDOM = 0.2, 0.002
"""Each copy has its own share of random actions, between these."""
# These three count steps of all the copies.
REPLAY_LENGTH = 16_000
WARM_UP = 500
TARGET_PERIOD = 200


CALLS_BEFORE_RECORDING = 3
"""These pick cuDNN's kernels and create the optimizer's state, which a graph cannot do."""


@dataclass(frozen=True)
class Batch:
    """A batch holds B steps, each with what followed in the next n, or until its episode ended."""

    states: Tensor
    actions: Tensor
    returns: Tensor
    """The discounted sum of those rewards."""
    later_states: Tensor
    discounts: Tensor
    """The weight of the value of `later_states`, which is 0 if the episode ended first."""


class ReplayBuffer:
    """Keeps the latest `length` steps of each copy of a game, on the learner's device.

    States overlap, so only the newest frame of each is kept. `like` is one (copies,C,H,W) step of
    states, on the device to use.
    """

    def __init__(self, length: int, like: Tensor, n: int, gamma: float) -> None:
        copies, stack, height, width = like.shape
        self.length = length
        self.copies = copies
        self.stack = stack
        self.n = n
        self.gamma = gamma
        self.added = 0
        with like.device:
            self.frames = torch.empty(length, copies, height, width, dtype=torch.uint8)
            self.shown = torch.empty(length, copies, stack, dtype=torch.bool)
            """False for the black frames that stand before the start of a game."""
            self.actions = torch.empty(length, copies, dtype=torch.long)
            self.rewards = torch.empty(length, copies)
            self.ended = torch.empty(length, copies, dtype=torch.bool)
            self.clock = torch.tensor(0)
            """`added`, where a CUDA graph can read it."""
            self.back = torch.arange(1 - stack, 1)
            self.ahead = torch.arange(n)
        self.weights = gamma**self.ahead

    def add(self, states: Tensor, actions: Tensor, rewards: Tensor, ended: Tensor) -> None:
        """Store one step of every copy: the states, and what followed from them."""
        row = self.added % self.length
        self.frames[row] = states[:, -1]
        self.shown[row] = states.flatten(2).amax(2) > 0
        self.actions[row] = actions
        self.rewards[row].copy_(rewards, non_blocking=True)
        self.ended[row].copy_(ended, non_blocking=True)
        self.added += 1
        self.clock.fill_(self.added)

    def sample(self, size: int) -> Batch:
        """Draw uniformly from the steps whose earlier frames and next n steps are all stored."""
        oldest = (self.clock - self.length).clamp(min=0) + self.stack - 1
        choices = self.clock - self.n - oldest
        times = oldest + torch.randint(2**31, (size,), device=self.clock.device) % choices
        copies = torch.randint(self.copies, (size,), device=self.clock.device)
        following = (times[:, None] + self.ahead) % self.length, copies[:, None]
        ended = self.ended[following].long()
        # A step counts if no step before it ended the episode.
        same_episode = ended.cumsum(1) == ended
        return Batch(
            states=self._states(times, copies),
            actions=self.actions[times % self.length, copies],
            returns=(self.weights * same_episode * self.rewards[following]).sum(1),
            later_states=self._states(times + self.n, copies),
            discounts=self.gamma**self.n * (ended.sum(1) == 0),
        )

    def _states(self, times: Tensor, copies: Tensor) -> Tensor:
        frames = self.frames[(times[:, None] + self.back) % self.length, copies[:, None]]
        return frames * self.shown[times % self.length, copies][..., None, None]


class Graphed:
    """Calls `work`, which on a GPU is recorded once as a CUDA graph and then replayed.

    A GPU runs the NatureCNN's kernels faster than Python can launch them. Whatever changes between
    calls must be in tensors that are written in place.
    """

    def __init__(self, work: Callable[[], None], device: str) -> None:
        self.work = work
        self.device = torch.device(device)
        self.calls = 0

    def __call__(self) -> None:
        if self.device.type != "cuda":
            self.work()
            return
        with torch.cuda.device(self.device):
            if self.calls == 0:
                self.stream = torch.cuda.Stream()
                self.graph = torch.cuda.CUDAGraph()
            if self.calls == CALLS_BEFORE_RECORDING:
                with torch.cuda.graph(self.graph, stream=self.stream):
                    self.work()
            if self.calls < CALLS_BEFORE_RECORDING:
                self._rehearse()
            else:
                self.graph.replay()
        self.calls += 1

    def _rehearse(self) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            self.work()
        torch.cuda.synchronize()


def q_values(policy: ActorCriticCnnPolicy, states: Tensor) -> Tensor:
    """Return (B,K) Q-values, with the critic as the value and the actor as the advantages."""
    features = policy.features_extractor(states)
    advantages = policy.action_net(features)
    return policy.value_net(features) + advantages - advantages.mean(1, keepdim=True)


def munchausen_target(batch: Batch, q: Tensor, later_q: Tensor) -> Tensor:
    """Return (B,) targets, from the target network's values of the states and later states."""
    log_policy = (q / TAU).log_softmax(1).gather(1, batch.actions[:, None])[:, 0]
    bonus = ALPHA * (TAU * log_policy).clamp(min=-1)
    soft_value = TAU * (later_q / TAU).logsumexp(1)
    return batch.returns + bonus + batch.discounts * soft_value


class MDQNLearner:
    """Trains a policy by Munchausen DQN, on many copies of a game at once."""

    temperature = TAU

    def __init__(self, recipe: Recipe, steps_done: int) -> None:
        self.recipe = recipe
        self.steps_done = steps_done
        device = recipe.device
        self.emulators = Emulators(recipe.rom, COPIES, recipe.threads)
        self.emulators.seed(recipe.seed + steps_done)
        torch.manual_seed(recipe.seed + steps_done)
        self.policy = ActorCriticCnnPolicy(
            self.emulators.observation_space,
            self.emulators.action_space,
            lambda _: LEARNING_RATE,
            **policy_options(recipe.bfloat16),
        ).to(device)
        self.target = copy.deepcopy(self.policy)
        self.learning_rate = torch.tensor(LEARNING_RATE, device=device)
        self.policy.optimizer.param_groups[0].update(
            lr=self.learning_rate, capturable=device != "cpu"
        )
        self.states = torch.tensor(self.emulators.reset(), device=device)
        self.actions = torch.zeros(COPIES, dtype=torch.long, device=device)
        epsilons = np.geomspace(MOST_RANDOM, LEAST_RANDOM, COPIES)
        self.epsilons = torch.tensor(epsilons, device=device)[:, None]
        length = min(REPLAY_LENGTH, recipe.steps // COPIES + 1)
        self.replay = ReplayBuffer(length, self.states, N_STEPS, GAMMA)
        self.act = Graphed(self._act, device)
        self.update = Graphed(self._update, device)

    def learn(self, steps: int) -> None:
        for _ in range(0, steps, COPIES):
            self.act()
            self.emulators.step_async(self.actions.cpu().numpy())  # They run during the update.
            if self.replay.added % TARGET_PERIOD == 0:
                self.target.load_state_dict(self.policy.state_dict())
            if self.replay.added >= WARM_UP:
                self.learning_rate.fill_(LEARNING_RATE * self.recipe.share_left(self.steps_done))
                self.update()
            states, rewards, ended, _ = self.emulators.step_wait()
            self.replay.add(self.states, self.actions, torch.tensor(rewards), torch.tensor(ended))
            self.states.copy_(torch.from_numpy(states), non_blocking=True)
            self.steps_done += COPIES

    @torch.no_grad()
    def _act(self) -> None:
        policy = (q_values(self.policy, self.states) / TAU).softmax(1)
        exploring = (1 - self.epsilons) * policy + self.epsilons / policy.shape[1]
        gumbel = -torch.empty_like(exploring).exponential_().log()
        self.actions.copy_((exploring.log() + gumbel).argmax(1))  # A draw from `exploring`.

    def _update(self) -> None:
        batch = self.replay.sample(BATCH)
        with torch.no_grad():
            both = q_values(self.target, torch.cat([batch.states, batch.later_states]))
            wanted = munchausen_target(batch, *both.chunk(2))
        found = q_values(self.policy, batch.states).gather(1, batch.actions[:, None])[:, 0]
        self.policy.optimizer.zero_grad()
        F.huber_loss(found, wanted).backward()
        self.policy.optimizer.step()
