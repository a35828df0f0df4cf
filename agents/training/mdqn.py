"""Munchausen DQN (Vieillard, Pietquin and Geist, 2020), with n-step returns and a dueling head.

Its policy is softmax(Q / TAU). So the agent ships as logits, like a PPO agent, and its action
probabilities mean what they say; the softmax of a plain DQN's values is all but uniform.
"""

import copy

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticCnnPolicy
from torch import Tensor
from torch.nn import functional as F

from agents.training.emulators import Emulators
from agents.training.graphs import Graphed
from agents.training.network import policy_options
from agents.training.recipe import Recipe
from agents.training.replay import Batch, Replay

COPIES = 64
BATCH = 512
"""One update follows each step of all the copies."""
LEARNING_RATE = 2.5e-4
GAMMA, N_STEPS = 0.99, 5
TAU, ALPHA = 0.03, 0.9
MOST_RANDOM, LEAST_RANDOM = 0.2, 0.002
"""Each copy has its own share of random actions, between these."""
# These three count steps of all the copies.
REPLAY_LENGTH = 16_000
WARM_UP = 500
TARGET_PERIOD = 200


def q_values(policy: ActorCriticCnnPolicy, states: Tensor) -> Tensor:
    """(B,K), from the critic as the state's value and the actor as each action's advantage."""
    features = policy.features_extractor(states)
    advantages = policy.action_net(features)
    return policy.value_net(features) + advantages - advantages.mean(1, keepdim=True)


def munchausen_target(batch: Batch, q: Tensor, later_q: Tensor) -> Tensor:
    """(B,), from the target network's (B,K) values of the batch's states and later states."""
    log_policy = (q / TAU).log_softmax(1).gather(1, batch.actions[:, None])[:, 0]
    bonus = ALPHA * (TAU * log_policy).clamp(min=-1)
    soft_value = TAU * (later_q / TAU).logsumexp(1)
    return batch.returns + bonus + batch.discounts * soft_value


class MDQNLearner:
    temperature = TAU

    def __init__(self, recipe: Recipe, steps_done: int) -> None:
        self.recipe, self.steps_done = recipe, steps_done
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
        self.replay = Replay(length, self.states, N_STEPS, GAMMA)
        self.act, self.update = Graphed(self._act, device), Graphed(self._update, device)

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
