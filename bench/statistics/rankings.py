"""This module ranks the explainers, and says how far two rankings agree."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from bench.statistics.leaderboard import EnvLeaderboard, Leaderboard
from bench.store.columns import headlines
from bench.store.roles import PLANTED, REAL, RIGHT

SignedMeans = dict[str, float]
"""These are means by label, each with the sign that makes higher better."""


def signed_means(
    board: Leaderboard, column_name: str, labels: Iterable[str] | None = None
) -> SignedMeans:
    """Return the signed mean of each explainer that competes, or of each of `labels` that does."""
    if not board.is_ranked(column_name):
        return {}
    means = {}
    for label in labels or board.explainers:
        if board.competes(label, column_name):
            # Rounding keeps float error from breaking a tie.
            means[label] = round(board.signed_mean(label, column_name), 9)
    return means


def ranks(scores: SignedMeans) -> dict[str, int]:
    """Rank the labels, with 1 for the best. Equal scores share a rank."""
    return {
        label: 1 + sum(other > score for other in scores.values())
        for label, score in scores.items()
    }


def kendall_tau(first: SignedMeans, second: SignedMeans) -> float:
    """Return τ-b over the labels that both have, or NaN if either has them all equal.

    SciPy's gives the same, but takes half a second to import and a hundred times as long to run.
    """
    shared = [label for label in first if label in second]
    ours = np.array([first[label] for label in shared])
    theirs = np.array([second[label] for label in shared])
    our_order = np.sign(ours[:, None] - ours)
    their_order = np.sign(theirs[:, None] - theirs)
    untied = np.count_nonzero(our_order) * np.count_nonzero(their_order)
    return float((our_order * their_order).sum() / math.sqrt(untied)) if untied else math.nan


def mean_kendall_tau(pairs: Iterable[tuple[SignedMeans, SignedMeans]]) -> float:
    """Average Kendall's τ over the pairs of rankings on which it is defined."""
    taus = [kendall_tau(first, second) for first, second in pairs]
    defined = [tau for tau in taus if not math.isnan(tau)]
    return float(np.mean(defined)) if defined else math.nan


@dataclass(frozen=True)
class ReferenceRankings:
    """This class ranks the explainers in one column under each reference."""

    column_name: str
    scores: dict[str, SignedMeans]
    """The explainers' scores are kept by reference. Controls are left out."""

    def ranks(self, reference: str) -> dict[str, int]:
        return ranks(self.scores[reference])

    def order(self, reference: str, titles: dict[str, str]) -> str:
        """Write the ranking under one reference as text, such as `A > B = C`."""
        tied: dict[int, list[str]] = {}
        for label, rank in self.ranks(reference).items():
            tied.setdefault(rank, []).append(titles[label])
        return " > ".join(" = ".join(tied[rank]) for rank in sorted(tied))

    @cached_property
    def agreement(self) -> float:
        """Return Kendall's τ between the references' rankings, averaged over their pairs."""
        return mean_kendall_tau(combinations(self.scores.values(), 2))


def reference_rankings(board: EnvLeaderboard) -> list[ReferenceRankings]:
    """Rank the explainers under each reference, in each headline that was scored under several."""
    rescored = [board.columns[name] for name in board.column_names("references")]
    # The env may lack the plain columns, if only the other references were asked for.
    originals = {c.base_name: c.model_copy(update={"name": c.base_name}) for c in rescored}
    found = []
    for name in headlines(originals, "study", "budget"):
        scores = {}
        for column in rescored:
            if column.base_name == name:
                scores[column.prefix] = signed_means(board, column.name)
        if all(len(means) > 1 for means in scores.values()):
            found.append(ReferenceRankings(name, scores))
    return found


@dataclass(frozen=True)
class Agreement:
    """This says how far the planted and the real test agree about the explainers."""

    kendall_tau: float
    explainers: int
    same_side: int
    """This many explainers have both of their means on one side of the threshold `RIGHT`."""


def agreement_of_tests(board: Leaderboard) -> Agreement | None:
    """Compare the two tests of truth, or return None if under two explainers took both."""
    planted = signed_means(board, PLANTED)
    real = signed_means(board, REAL)
    both = [label for label in planted if label in real]
    if len(both) < 2:
        return None
    same_side = sum((planted[label] >= RIGHT) == (real[label] >= RIGHT) for label in both)
    return Agreement(kendall_tau(planted, real), len(both), same_side)
