"""The checks that a metric plugin must pass, each with a cure for its failure."""

import copy
from collections.abc import Callable, Iterator

import numpy as np
import torch

from bench.jobs.job import Failure
from bench.maps.trial import seed_globals
from bench.metrics.base import Case, Metric
from explainers import ContractError

NewCase = Callable[[str], Case]
"""Gives a fresh case, with the map of the built-in explainer of that name."""


def valid_scores(metric: Metric, new_case: NewCase) -> None:
    """It gives a finite number or NaN for each column, and not only NaN."""
    if np.isnan(_scores(metric, new_case("gradient"))).all():
        raise ContractError("Every score of an ordinary map is NaN. Keep NaN for undefined ones.")


def constant_map(metric: Metric, new_case: NewCase) -> None:
    """The control `ones` is in every run."""
    try:
        _scores(metric, new_case("ones"))
    except Exception as error:
        reason = Failure.of(error).reason
        raise ContractError(f"A constant map fails ({reason}). Give NaN for it.") from error


def repeatable(metric: Metric, new_case: NewCase) -> None:
    """A score depends on its case alone."""
    first = _scores(metric, new_case("gradient"))
    _scores(metric, new_case("random"))
    if not np.allclose(first, _scores(metric, new_case("gradient")), equal_nan=True):
        raise ContractError(
            "One case gave two scores. Keep nothing between calls, and give any random generator "
            "of your own a seed."
        )


def policy_untouched(metric: Metric, new_case: NewCase) -> None:
    """The next state is scored with the same policy."""
    case = new_case("gradient")
    before = copy.deepcopy(case.policy).state_dict().values()
    _scores(metric, case)
    if not all(map(torch.equal, case.policy.state_dict().values(), before)):
        raise ContractError("The policy was changed. Work on copy.deepcopy(case.policy).")


def outcomes(metric: Metric, new_case: NewCase) -> Iterator[tuple[str, str | None]]:
    """Each check's name, with its failure or None. Without valid scores, the rest are not run."""
    for check in (valid_scores, constant_map, repeatable, policy_untouched):
        failure = None
        try:
            check(metric, new_case)
        except ContractError as error:
            failure = str(error)
        except Exception as error:
            failure = Failure.of(error).reason
        yield check.__name__, failure
        if failure and check is valid_scores:
            return


def _scores(metric: Metric, case: Case) -> list[float]:
    seed_globals(0)  # As in a run.
    return list(metric.measure(case).values())
