"""A user's own environment, checked, and seen as uint8 (C,H,W) states."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Env, Wrapper, spaces
from gymnasium.wrappers import AtariPreprocessing

from agents.errors import AgentError
from agents.games.images import WRAP, channels_first, image_problem, state_shape
from agents.games.observations import Others, as_other, image_key, other_spaces

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

MAX_ACTIONS = 64
MAX_DIMENSIONS = 8
"""A few typical actions cannot stand for continuous ones with many more dimensions."""
MAX_PARTS = 32
LIFE_WRAPPER = "EpisodicLifeEnv"
TRAINING_WRAPPERS = (LIFE_WRAPPER, "ClipRewardEnv", "ClipReward", "NormalizeReward")
"""These change the score or the episodes, and no frame. They go by name, since many copy them."""


class UserEnv(Wrapper):
    """Puts channels first, and refuses any frame that is not what the space declares.

    It plays whole games with true scores, even under wrappers that were meant for training.
    `fire_roms` are the Atari games that stand still after a lost life until FIRE is pressed.
    `image` chooses among the images of a `Dict` observation.
    """

    def __init__(self, env: Any, name: str, fire_roms: Collection[str], image: str = "") -> None:
        if not isinstance(env, Env):
            env = _single_env(env, name)
        env, had_life_episodes = _without_training_wrappers(env)
        super().__init__(env)
        self.name = name
        self.had_life_episodes = had_life_episodes
        """An agent's memory then began afresh with each life."""
        self.waits_for_fire = had_life_episodes and _waits_for_fire(env, fire_roms)
        """The wrappers pressed FIRE as each life's episode began, so `play` must now do so."""
        for space in ("action_space", "observation_space"):
            if not isinstance(getattr(env, space, None), spaces.Space):
                raise AgentError(f"{name} has no `{space}` from `gymnasium.spaces`. Give it one.")
        self.image = ""
        """The key of the states in a `Dict` observation."""
        self.others: Others | None = None
        """The other entries of the latest such observation."""
        self.image_space = env.observation_space
        self.other_spaces = {}
        if isinstance(env.observation_space, spaces.Dict):
            self.image = image_key(env.observation_space, image, name)
            self.image_space = env.observation_space[self.image]
            self.other_spaces = other_spaces(env.observation_space, self.image)
        elif image:
            raise AgentError(f"{name} has no Dict observations. Leave collect.image out.")
        problem = _action_problem(env.action_space) or image_problem(self.image_space)
        if problem:
            raise AgentError(f"{name} has {problem}.")
        shape = state_shape(self.image_space.shape or ())
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.channels_per_frame = _channels_per_frame(env, self.image_space, name)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        with self._explaining_errors("`reset(seed=…)` must return (observation, info)"):
            frame, info = self.env.reset(seed=seed)
            return self._state(frame), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not isinstance(self.action_space, spaces.Discrete):
            action = np.array(action, self.action_space.dtype)  # The game may write to its copy.
        with self._explaining_errors(
            "`step` must return Gymnasium's five values, for every action"
        ):
            frame, reward, terminated, truncated, info = self.env.step(action)
            if not math.isfinite(reward):
                raise AgentError(f"{self.name} gave the reward {reward}. Give finite rewards.")
            return self._state(frame), float(reward), terminated, truncated, info

    def _state(self, frame: Any) -> np.ndarray:
        """Check a frame against the declared space, and return it with its channels first."""
        if self.image:
            self.others = {
                key: as_other(frame[key], space, f"{self.name}'s {key!r}")
                for key, space in self.other_spaces.items()
            }
            frame = frame[self.image]
        frame = np.asarray(frame)
        declared = self.image_space.shape
        if (frame.dtype, frame.shape) != (np.uint8, declared):
            raise AgentError(
                f"{self.name} gave a {frame.dtype} frame of shape {frame.shape}, but declares "
                f"uint8 and {declared}. Make its frames match its `observation_space`; the "
                "benchmark divides by 255 itself."
            )
        return np.ascontiguousarray(channels_first(frame))

    @contextmanager
    def _explaining_errors(self, rule: str) -> Iterator[None]:
        """Turn any error of the user's environment into one that states the `rule` to keep."""
        try:
            yield
        except AgentError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise AgentError(f"{self.name} failed ({cause}). Its {rule}.") from error


def _without_training_wrappers(env: Env) -> tuple[Env, bool]:
    """Return the game with whole episodes and true rewards, and whether a life was an episode."""
    if isinstance(env, OneOfVector):
        games = getattr(env.vector.unwrapped, "envs", None)
        if games is None:
            return env, False
        games[0], had_life_episodes = _without_training_wrappers(games[0])
        return env, had_life_episodes
    if not isinstance(env, Wrapper):
        return env, False
    env.env, had_life_episodes = _without_training_wrappers(env.env)
    kind = type(env).__name__
    if kind in TRAINING_WRAPPERS:
        return env.env, had_life_episodes or kind == LIFE_WRAPPER
    if isinstance(env, AtariPreprocessing) and env.terminal_on_life_loss:
        env.terminal_on_life_loss = False
        return env, True
    return env, had_life_episodes


def _waits_for_fire(env: Any, fire_roms: Collection[str]) -> bool:
    """Return whether this is an Atari game that needs action 1, FIRE, after a lost life."""
    inner = env
    if isinstance(env, OneOfVector):
        inner = env.vector.unwrapped.envs[0]  # type: ignore[attr-defined]
    console = inner.unwrapped
    rom = getattr(console, "_game", None)  # ALE has no public name for it.
    if rom not in fire_roms or env.action_space != console.action_space:
        return False
    return console.get_action_meanings()[1] == "FIRE"


def _channels_per_frame(env: Env, image: spaces.Space, name: str) -> int:
    """Return how many channels make one frame, or 0 if the game does not say."""
    declared = image.shape or ()
    channels = state_shape(declared)[0]
    if env.has_wrapper_attr("channels_per_frame"):
        stated = env.get_wrapper_attr("channels_per_frame")
        if not (isinstance(stated, int) and stated > 0 and channels % stated == 0):
            raise AgentError(
                f"{name} has channels_per_frame = {stated!r}. Make it a divisor of its {channels} "
                "channels."
            )
        return stated
    frames = 0
    if len(declared) == 4:
        frames = declared[0]
    elif env.has_wrapper_attr("stack_size"):  # Gymnasium's FrameStackObservation has it.
        frames = env.get_wrapper_attr("stack_size")
    return channels // frames if frames and channels % frames == 0 else 0


def _single_env(env: Any, name: str) -> Env:
    """Return the only environment of a Stable-Baselines3 vector, and refuse anything else."""
    # Stable-Baselines3 takes a second to import.
    from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
    from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

    if not isinstance(env, VecEnv):
        raise AgentError(
            f"{name} returned {type(env).__name__}. Return one `gymnasium.Env`, "
            "not a vector of them or an environment of the old `gym`."
        )
    if env.num_envs != 1:
        raise AgentError(f"{name} returned {env.num_envs} environments. Make it with n_envs=1.")
    if not isinstance(env.unwrapped, DummyVecEnv):
        for wrapper in (EpisodicLifeEnv, ClipRewardEnv):
            if any(env.env_is_wrapped(wrapper)):
                env.close()
                raise AgentError(
                    f"{name} runs its game in another process under {wrapper.__name__}, which "
                    "hides its true score. Make it with the default DummyVecEnv."
                )
    if normalizing := unwrap_vec_normalize(env):
        if normalizing.norm_obs and isinstance(env.observation_space, spaces.Dict):
            raise AgentError(
                f"{name} normalises its observations. Return the game without VecNormalize, and "
                "the agent from a function, as PPO.load(zip, env=VecNormalize.load(statistics, "
                "games))."
            )
        normalizing.norm_reward = False
    return OneOfVector(env)


def _action_problem(space: spaces.Space) -> str | None:
    """Say what is wrong with an action space, if anything, as the object of "it has"."""
    if isinstance(space, spaces.Box):
        return _continuous_problem(space)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return _compound_problem(space)
    if not isinstance(space, spaces.Discrete):
        return (
            f"{type(space).__name__} actions. Offer them as Discrete, MultiDiscrete, MultiBinary "
            f"or a Box, with TransformAction, {WRAP}"
        )
    if space.start != 0 or not 2 <= space.n <= MAX_ACTIONS:
        return f"the actions {space}. Offer 2 to {MAX_ACTIONS} actions, numbered from 0"
    return None


def _compound_problem(space: spaces.MultiDiscrete | spaces.MultiBinary) -> str | None:
    """Say the same of a space of compound actions."""
    is_vector = len(space.shape) == 1 and 1 <= space.shape[0] <= MAX_PARTS
    largest = np.max(getattr(space, "nvec", 2), initial=0)
    if not is_vector or not 2 <= largest <= MAX_ACTIONS or np.any(getattr(space, "start", 0)):
        return (
            f"the actions {space}. Offer a vector of up to {MAX_PARTS} parts, each with up to "
            f"{MAX_ACTIONS} values numbered from 0, with TransformAction, {WRAP}"
        )
    return None


def _continuous_problem(space: spaces.Box) -> str | None:
    """Say the same of a space of continuous actions."""
    if len(space.shape) != 1 or not 1 <= space.shape[0] <= MAX_DIMENSIONS:
        return (
            f"continuous actions of shape {space.shape}. Offer a vector of 1 to {MAX_DIMENSIONS} "
            f"values, {WRAP}"
        )
    if space.low.dtype.kind != "f" or not space.is_bounded() or (space.low == space.high).any():
        return f"the actions {space}. Give each dimension a finite range of floats, {WRAP}"
    return None


class OneOfVector(Env):
    """Presents a Stable-Baselines3 `VecEnv` of one game as a Gymnasium environment."""

    def __init__(self, vector: "VecEnv") -> None:
        from stable_baselines3.common.vec_env import VecFrameStack, unwrap_vec_wrapper

        self.vector = vector
        self.observation_space = vector.observation_space
        self.action_space = vector.action_space
        if stacking := unwrap_vec_wrapper(vector, VecFrameStack):
            self.stack_size = stacking.stacked_obs.n_stack
        if vector.has_attr("channels_per_frame"):
            (self.channels_per_frame,) = vector.get_attr("channels_per_frame")
        if vector.has_attr("action_masks"):
            self.action_masks = lambda: vector.env_method("action_masks")[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.vector.seed(seed)
        return _first(self.vector.reset()), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        frames: Any
        frames, (reward,), (is_over,), (info,) = self.vector.step(np.array([action]))
        frame = info["terminal_observation"] if is_over else _first(frames)  # It resets itself.
        return frame, float(reward), bool(is_over), False, info

    def close(self) -> None:
        self.vector.close()


def _first(observations: Any) -> Any:
    """Return the first of a vector's observations."""
    if isinstance(observations, dict):
        return {key: values[0] for key, values in observations.items()}
    return observations[0]
