"""Plugins that are each broken in one way."""

import os
import signal
import sys
from pathlib import Path

import torch
from simple import Average, Bright


class Raises(Bright):
    def explain(self, state, action):
        raise KeyError("no such thing")


class Exits(Bright):
    def explain(self, state, action):
        sys.exit(0)


class GivesNan(Bright):
    def explain(self, state, action):
        return state * torch.nan


class WrongShape(Bright):
    def explain(self, state, action):
        return state.flatten()


class GivesNothing(Bright):
    def explain(self, state, action):
        pass


class NotAMask(Bright):
    outputs_mask = True

    def explain(self, state, action):
        return 3 * state


class GreedyOnly(Bright):
    def explain(self, state, action):
        assert action == self.policy(state[None]).argmax()
        return state


class SeededByInstance(Bright):
    def explain(self, state, action):
        self.noise = getattr(self, "noise", torch.rand(state.shape))
        return self.noise


class SecretlyStochastic(Bright):
    stochastic = False

    def explain(self, state, action):
        return state + self.seed


class Remembers(Bright):
    calls = 0

    def explain(self, state, action):
        self.calls += 1
        return state + self.calls


class ScalesBatch(Bright):
    def explain_batch(self, states, actions):
        return states / states.sum()


class WritesState(Bright):
    def explain(self, state, action):
        return state.mul_(0.5)


class WritesPolicy(Bright):
    def explain(self, state, action):
        next(self.policy.parameters()).zero_()
        return state


class Vandal(Bright):
    def explain(self, state, action):
        for tensor in (*self.policy.parameters(), self.reference(state), state):
            tensor.data.fill_(1)
        self.reference.median[:] = 255
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        return state


class WorksUnfitted(Average):
    mean = None

    def explain(self, state, action):
        return state if self.mean is None else self.mean


class Forgets(Average):
    def load_state_dict(self, state):
        self.mean = torch.zeros_like(state["mean"])


class Crashes(Bright):
    def explain(self, state, action):
        os.kill(os.getpid(), signal.SIGSEGV)


class EndsProcess(Bright):
    def explain(self, state, action):
        os._exit(0)


class Wanders(Bright):
    def explain(self, state, action):
        os.chdir(Path(__file__).parent)
        return state
