"""A metric: delete the least important pixels first. A good map keeps the action for long."""

import numpy as np

from bench.metrics import Metric


class LeastFirst(Metric):
    columns = {"least_first": "higher"}  # noqa: RUF012

    def measure(self, case):
        live_ranks = case.rank[case.live]
        if not len(live_ranks):
            return {"least_first": float("nan")}
        cuts = np.quantile(live_ranks, np.linspace(0.9, 0.1, 9))
        masks = case.rank <= cuts[:, None, None]
        return {"least_first": case.probabilities(masks)[:, case.action].mean()}
