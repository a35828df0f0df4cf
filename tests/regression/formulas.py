"""The list of the built-ins' formulas, which keeps their versions honest.

A record knows a built-in explainer or metric by its version alone. So `formulas.json` has each
one's version, with a digest of the code behind it, and a test fails when the code has changed.

    python -m tests.regression.formulas             notes the versions that were raised
    python -m tests.regression.formulas rise auc    also says that these ones' scores stay
    python -m tests.regression.formulas all         says that every score stays
"""

import json
import sys
from pathlib import Path

from bench.metrics import registry as metrics
from explainers import registry as explainers
from explainers.loading.digests import formula_digest

LIST = Path(__file__).with_name("formulas.json")


def formulas():
    found = {}
    for entry in [*explainers.built_in(), *metrics.built_in()]:
        formula = formula_digest(entry.source.module)[:16]
        found[entry.name] = {"version": entry.source.load().version, "formula": formula}
    return found


def unlisted(listed):
    """Return the built-ins whose version or formula is not the listed one."""
    return [name for name, today in formulas().items() if listed.get(name) != today]


def updated(listed, same_scores):
    """Return the list with the new formulas of raised versions, and of those in `same_scores`."""
    new = {}
    for name, today in formulas().items():
        is_raised = name not in listed or today["version"] > listed[name]["version"]
        new[name] = today if is_raised or {name, "all"} & set(same_scores) else listed[name]
    return new


if __name__ == "__main__":
    listed = updated(json.loads(LIST.read_text()), sys.argv[1:])
    LIST.write_text(json.dumps(listed, indent=1) + "\n")
    if left := unlisted(listed):
        sys.exit(f"Raise the version of each, or name it if its scores stay: {' '.join(left)}")
