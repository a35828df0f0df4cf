"""Presets, and the flags and `--set` values that override them."""

import json
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bench.errors import InputError, unknown

PRESETS = Path(__file__).with_name("presets")
MAX_STATES = 10_000

ReferenceName = Literal["background", "median", "black", "blur", "noise"]
Family = Literal["fidelity", "auc", "timing", "audit"]
Precision = Literal["float32", "bfloat16", "float16"]
REFERENCES: tuple[ReferenceName, ...] = get_args(ReferenceName)
Options = dict[str, dict[str, Any]]
Episodes = Annotated[int, Field(ge=1, le=1000)]
States = Annotated[int, Field(ge=1, le=MAX_STATES)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Collect(Section):
    """States and least episodes for each split. More episodes are played if these fall short."""

    train: Annotated[int, Field(ge=2, le=20_000)] = 8000
    valid: States = 1000
    test: States = 1000
    train_episodes: Episodes = 20
    valid_episodes: Episodes = 5
    test_episodes: Episodes = 20
    max_steps: Annotated[int, Field(ge=1, le=5000)] = 3500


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


class Settings(Section):
    description: str = ""
    agent: str | None = None
    states: States = 200
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)] = [42]
    reference: ReferenceName = "background"
    metrics: Annotated[list[Family], Field(min_length=1)] = list(get_args(Family))
    precision: Precision = "float32"
    collect: Collect = Collect()
    curve: Curve = Curve()
    audit: Audit = Audit()
    timing: Timing = Timing()
    explainers: Options = {}
    """Options by explainer or label."""
    games: dict[str, Options] = {}
    """The same, for one game."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.states > self.collect.test:
            raise ValueError(
                f"{self.states} states were asked for, but this preset's test set has "
                f"{self.collect.test}. Ask for fewer, or add --set collect.test={self.states}"
            )
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is given twice. List each once")
        return self


SECTIONS: dict[str, type[Section]] = {
    "collect": Collect,
    "curve": Curve,
    "audit": Audit,
    "timing": Timing,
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


def parse_assignments(assignments: Iterable[str], labels: Collection[str]) -> Options:
    """`--set owner.key=value`, by owner. A value is JSON, or else text."""
    parsed: Options = {}
    owners = {owner.lower(): owner for owner in (*SECTIONS, *labels)}
    for assignment in assignments:
        target, equals, text = (part.strip() for part in assignment.partition("="))
        owner, _, key = target.rpartition(".")
        if not (equals and owner and key):
            raise InputError(f"Write --set {assignment} as NAME.OPTION=VALUE, like rise.masks=500.")
        if owner.lower() not in owners:
            raise unknown("section or explainer of this run in --set:", owner, owners.values())
        try:
            value = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            value = text
        parsed.setdefault(owners[owner.lower()], {})[key.replace("-", "_")] = value
    return parsed


def resolve_settings(preset: str, assigned: Options | None = None, **flags: Any) -> Settings:
    """The preset, overridden by `--set` and by those of `flags` that are not None."""
    values = read_preset(preset) | {name: flag for name, flag in flags.items() if flag is not None}
    changes = {name: dict((assigned or {}).get(name, {})) for name in SECTIONS}
    if "audit" in (flags.get("metrics") or ()):
        changes["audit"].setdefault("deep", True)
    for name, change in changes.items():
        if isinstance(values.setdefault(name, {}), dict):
            values[name] |= change
    try:
        return Settings(**values)
    except ValidationError as error:
        raise _explained(error.errors()[0]) from error


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _explained(problem: Any) -> InputError:
    path = [part for part in problem["loc"] if isinstance(part, str)]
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
