"""A user's metric, which only workers import, and the checks that it must pass."""

import copy
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from functools import lru_cache
from typing import Any, get_args

import numpy as np
import torch

from bench.errors import InputError, RunError
from bench.identity import Identity
from bench.jobs.job import Failure
from bench.maps.trial import seed_globals
from bench.metrics.base import Case, Metric
from bench.store.columns import Column, Direction
from explainers import ContractError, ExplainerError
from explainers.diagnosis import describe_error
from explainers.loading.sources import Entry, Source, SourceError
from explainers.options import resolve_options

MAX_COLUMNS = 64
MAX_NAME_BYTES = 64


class PluginMetric(Metric):
    """This stands in for the user's class, and checks what that returns."""

    def __init__(self, entry: Entry, values: Mapping[str, Any]) -> None:
        """Import the class. If that fails, the metric has a `failure` and no columns."""
        self.entry = entry
        self.name = entry.name
        self.failure: Failure | None = None
        try:
            cls = _load(entry.source)
            self.options = asdict(resolve_options(cls, values, entry.name))
            self.columns: list[Column] = _declared_columns(cls)
            self.identity = Identity.of_class(entry, cls.version, self.options)
        except (InputError, ExplainerError, SourceError):
            raise
        except (Exception, SystemExit) as error:
            self.failure = Failure.of(error)

    def with_identity(self, **fields: Any) -> "PluginMetric":
        changed = copy.copy(self)
        changed.identity = self.identity.model_copy(update=fields)
        return changed

    def describe(self, error: BaseException) -> str:
        """Describe an error of `measure`, with the user's line that raised it."""
        return describe_error(error, _load(self.entry.source))

    def measure(self, case: Case) -> dict[str, float]:
        cls = _unedited(self.entry.source, self.identity.source)
        scores = cls(resolve_options(cls, self.options)).measure(case)
        names = [column.name for column in self.columns]
        if not isinstance(scores, Mapping) or set(scores) != set(names):
            found = list(scores) if isinstance(scores, Mapping) else type(scores).__name__
            raise TypeError(f"measure returned {found}. Return a dict with the keys {names}.")
        return {name: _number(name, scores[name]) for name in names}


def _load(source: Source) -> type[Metric]:
    cls = source.load()
    if not (isinstance(cls, type) and issubclass(cls, Metric)):
        raise InputError(f"{source} must be a subclass of bench.metrics.Metric.")
    return cls


@lru_cache(maxsize=8)
def _unedited(source: Source, digest: str) -> type[Metric]:
    cls = _load(source)
    if source.digest() != digest:
        raise RunError(f"{source} was edited during the run. Run the same command again.")
    return cls


def _declared_columns(cls: type[Metric]) -> list[Column]:
    declared: Any = cls.columns
    if not (isinstance(declared, Mapping) and 1 <= len(declared) <= MAX_COLUMNS):
        raise InputError(
            f"Give {cls.__name__} 1 to {MAX_COLUMNS} columns, as in columns = {{'name': 'higher'}}."
        )
    for name, direction in declared.items():
        is_plain = isinstance(name, str) and re.fullmatch(r"[^\s,/]([^,/]*[^\s,/])?", name)
        if not (is_plain and name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES):
            raise InputError(
                f"{name!r} cannot name a column of {cls.__name__}. Use up to {MAX_NAME_BYTES} "
                "bytes of text, without commas or slashes."
            )
        if direction not in get_args(Direction):
            raise InputError(
                f"The column {name!r} of {cls.__name__} has the direction {direction!r}. Use "
                "'higher', 'lower' or 'none'."
            )
    return [
        Column(name=name, title=name, direction=direction, table="custom", against_controls=True)
        for name, direction in declared.items()
    ]


def _number(name: str, score: Any) -> float:
    value = np.asarray(score.detach().cpu().double() if torch.is_tensor(score) else score)
    if value.size != 1 or value.dtype.kind not in "biuf" or math.isinf(value.item()):
        raise ValueError(
            f"{name} is {score!r:.60}. Return one finite number, or NaN where it is undefined."
        )
    return float(value.item())


NewCase = Callable[[str], Case]
"""It gives a fresh case, with the map of the built-in explainer of that name."""


def valid_scores(metric: PluginMetric, new_case: NewCase) -> None:
    """It gives a finite number or NaN for each column, and not only NaN."""
    if np.isnan(_scores(metric, new_case("gradient"))).all():
        raise ContractError("Every score of an ordinary map is NaN. Keep NaN for undefined ones.")


def constant_map(metric: PluginMetric, new_case: NewCase) -> None:
    """The control `ones` is in every run."""
    try:
        _scores(metric, new_case("ones"))
    except Exception as error:
        cause = metric.describe(error)
        raise ContractError(f"A constant map fails. {cause} Give NaN for it.") from error


def repeatable(metric: PluginMetric, new_case: NewCase) -> None:
    """A score depends on its case alone."""
    first = _scores(metric, new_case("gradient"))
    _scores(metric, new_case("random"))
    if not np.allclose(first, _scores(metric, new_case("gradient")), equal_nan=True):
        raise ContractError(
            "One case gave two scores. Keep nothing between calls, and give any random generator "
            "of your own a seed."
        )


def policy_untouched(metric: PluginMetric, new_case: NewCase) -> None:
    """The next state is scored with the same policy."""
    case = new_case("gradient")
    before = copy.deepcopy(case.policy).state_dict().values()
    _scores(metric, case)
    if not all(map(torch.equal, case.policy.state_dict().values(), before)):
        raise ContractError("The policy was changed. Work on copy.deepcopy(case.policy).")


def outcomes(metric: PluginMetric, new_case: NewCase) -> Iterator[tuple[str, str | None]]:
    """Yield each check's name, with its failure or None. All need valid scores to run."""
    for check in (valid_scores, constant_map, repeatable, policy_untouched):
        failure = None
        try:
            check(metric, new_case)
        except ContractError as error:
            failure = str(error)
        except (Exception, SystemExit) as error:
            failure = metric.describe(error)
        yield check.__name__, failure
        if failure and check is valid_scores:
            return


def _scores(metric: PluginMetric, case: Case) -> list[float]:
    seed_globals(0)  # As in a run.
    return list(metric.measure(case).values())
