"""Presets, the flags and `--set` values that override them, and where a command works."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from agents.policies.sources import default_cache
from bench.errors import InputError, unknown
from bench.files import require_writable

PRESETS = Path(__file__).with_name("presets")
MAX_STATES = 10_000
UNSTATED: dict[str, Any] = {"typical_actions": 8, "temperature": 1, "image": ""}
"""A test set that does not state one of these settings has this value, which is in no digest."""
USUAL_METRICS = ["fidelity", "auc", "timing", "audit"]

ReferenceName = Literal["background", "median", "black", "blur", "noise"]
ScoredSplit = Literal["test", "valid"]
Target = Literal["action", "value"]
Precision = Literal["float32", "bfloat16", "float16"]
REFERENCES: tuple[ReferenceName, ...] = get_args(ReferenceName)
Options = dict[str, dict[str, Any]]
Episodes = Annotated[int, Field(ge=1, le=1000)]
States = Annotated[int, Field(ge=1, le=MAX_STATES)]


class Section(BaseModel):
    """A table of a preset, which `--set SECTION.KEY=VALUE` overrides."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Collect(Section):
    """The states and the least episodes of each split. More are played if these fall short."""

    train: Annotated[int, Field(ge=2, le=20_000)] = 8000
    valid: States = 1000
    test: States = 1000
    train_episodes: Episodes = 20
    valid_episodes: Episodes = 5
    test_episodes: Episodes = 20
    max_steps: Annotated[int, Field(ge=1, le=5000)] = 3500
    typical_actions: Annotated[int, Field(ge=2, le=64)] | Literal["auto"] = Field(
        default="auto", exclude_if=lambda count: count == UNSTATED["typical_actions"]
    )
    """How many stand for continuous actions. By default, the fewest that hold their variance."""
    temperature: Annotated[float, Field(ge=1e-30, le=1e30)] | Literal["auto"] = Field(
        default="auto", exclude_if=lambda value: value == UNSTATED["temperature"]
    )
    """A Q-network's outputs are divided by this. By default it is found on the training states."""
    image: str = Field(default="", exclude_if=lambda key: key == UNSTATED["image"])
    """The key of the image to explain, if a `Dict` observation has several."""

    def with_only(self, *names: str) -> Self:
        """Return the same, with only these of the settings that some kinds of agent have."""
        return self.model_copy(update={k: v for k, v in UNSTATED.items() if k not in names})


class Curve(Section):
    max_points: Annotated[int, Field(ge=0)] = 512

    @model_validator(mode="after")
    def _has_both_ends(self) -> Self:
        if self.max_points == 1:
            raise ValueError("max_points must be 0, for no cap, or at least 2")
        return self


class Audit(Section):
    deep: bool = False
    """Whether to run the metrics that explain or fit again, and the sweep over references."""
    states: States = 100


class Timing(Section):
    states: States = 10


class Truth(Section):
    steps: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """The length of a twin's training. By default it is that of the shipped twins, or 5,000."""
    states: States = 40
    """How many certified states each rule has."""


class Prediction(Section):
    states: States = 200
    """It is measured on at most so many of the scored states."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """With each state, this decides its edits."""


class Settings(Section):
    """A whole preset."""

    description: str = ""
    agent: str | None = None
    states: States = 200
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)] = [42]
    reference: ReferenceName = "background"
    split: ScoredSplit = "test"
    target: Target = "action"
    metrics: Annotated[list[str], Field(min_length=1)] = USUAL_METRICS
    precision: Precision = "float32"
    collect: Collect = Collect()
    curve: Curve = Curve()
    audit: Audit = Audit()
    timing: Timing = Timing()
    truth: Truth = Truth()
    prediction: Prediction = Prediction()
    stand_ins: dict[str, str] = {}
    """The built-in explainers that run in place of others, by the names of those."""
    explainers: Options = {}
    """The options of each explainer or label."""
    games: dict[str, Options] = {}
    """The same for each game, which override those."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.states > (size := getattr(self.collect, self.split)):
            raise ValueError(
                f"{self.states} states were asked for, but this preset's {self.split} split has "
                f"{size}. Ask for fewer, or add --set collect.{self.split}={self.states}"
            )
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is given twice. List each once")
        return self

    def options_of(self, explainer: str, label: str, game: str) -> dict[str, Any]:
        """Return the options that the preset gives a row on one game."""
        values: dict[str, Any] = {}
        for table in (self.explainers, self.games.get(game, {})):
            values |= table.get(explainer, {}) | table.get(label, {})
        return values


SECTIONS: dict[str, type[Section]] = {
    name: type(field.default)
    for name, field in Settings.model_fields.items()
    if isinstance(field.default, Section)
}


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def read_preset(preset: str) -> dict[str, Any]:
    name = preset.strip().lower()
    path = PRESETS / f"{name}.toml" if name in preset_names() else Path(preset).expanduser()
    if not path.is_file():
        if path.suffix:
            raise InputError(f"There is no preset file {preset}. Check the path.")
        raise unknown("preset", preset, preset_names())
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{preset} is not TOML in UTF-8 ({error}). Correct it.") from error


def grouped(values: Mapping[str, Any], names: Collection[str], flag: str = "--set") -> Options:
    """Group `{"name.key": value}` by name, which is a section of the settings or one of `names`."""
    parsed: Options = {}
    known = {name.lower(): name for name in (*SECTIONS, *names)}
    for target, value in values.items():
        name, _, key = target.rpartition(".")
        if not (name and key):
            raise InputError(f"Write {flag} {target} as NAME.OPTION=VALUE, like rise.masks=500.")
        if name.lower() not in known:
            kind = f"section, explainer or metric of this run in {flag}:"
            raise unknown(kind, name, known.values())
        parsed.setdefault(known[name.lower()], {})[key.replace("-", "_")] = _plain(value)
    return parsed


def resolve_settings(preset: str | Path, assigned: Options | None = None, **flags: Any) -> Settings:
    """Return the preset, overridden by `--set` and by those of `flags` that are not None."""
    values = read_preset(str(preset))
    for name, flag in flags.items():
        if flag is not None:
            values[name] = flag.strip().lower() if isinstance(flag, str) else flag
    for name in SECTIONS:
        if isinstance(values.setdefault(name, {}), dict):
            values[name] |= (assigned or {}).get(name, {})
    try:
        return Settings(**values)
    except ValidationError as error:
        raise _explained(error.errors()[0]) from error


def _plain(value: Any) -> Any:
    """Return the JSON value for a path, or for a NumPy number or array."""
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def _explained(problem: Any) -> InputError:
    path = [part for part in problem["loc"] if isinstance(part, str)][:2]
    name = ".".join(path)
    if problem["type"] == "extra_forbidden":
        fields = (SECTIONS[path[0]] if len(path) > 1 else Settings).model_fields
        return unknown("setting", name, [".".join([*path[:-1], field]) for field in fields])
    if problem["type"] == "literal_error":
        choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return unknown(name.removesuffix("s"), str(problem["input"]), choices)
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "value_error":
        return InputError(f"Bad settings: {message}.")
    return InputError(f"Bad value {problem['input']!r} for {name}: {message}.")


def cache_folder(given: str | Path | None) -> Path:
    """Check `--cache`, which by default is the platform's folder for caches."""
    folder = Path(given or default_cache()).expanduser().absolute()
    require_writable(folder, "--cache")
    return folder


def weights_folder(given: str | Path | None) -> Path | None:
    """Check `--weights`."""
    if not given:
        return None
    folder = Path(given).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(
            f"{given} is not a folder. Point --weights or BENCH_WEIGHTS at a folder of weights; "
            "one agent's file goes to --agent."
        )
    return folder


def require_device(name: str) -> str:
    """Check `--device`, and return torch's spelling of it."""
    import torch

    try:
        device = torch.device(str(name).strip().lower())
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"--device {name} is not available: torch sees {torch.cuda.device_count()} CUDA "
            "devices. Use --device cpu."
        )
    return str(device)
