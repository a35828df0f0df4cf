"""Reading the records of earlier formats.

Format 1 described neither its metrics nor its columns. Format 2 knew our own code by its source,
and had neither times nor fingerprints.
"""

import copy
from typing import Any

from bench.store.columns import Column, Direction, unit_column
from bench.store.records import FIRST_OWN_POSITION, Record

FRACTIONS = (0.25, 0.5, 1.0)
BUDGETS = (10, 25, 50)
REFERENCES = ("background", "median", "black", "blur", "noise")

EXPLAINER_TITLES = {
    "visionmask": "VisionMask",
    "lime": "LIME",
    "rise": "RISE",
    "greydanus": "Greydanus",
    "sarfa": "SARFA",
    "gradient": "Gradient",
    "integrated-gradients": "Integrated Gradients",
    "occlusion": "Occlusion",
    "gradcam": "Grad-CAM",
    "random": "Random",
    "ones": "Ones",
    "foreground": "Foreground",
    "contrast": "Contrast",
}
GAME_TITLES = {
    "mario": "Mario",
    "enduro": "Enduro",
    "seaquest": "Seaquest",
    "mspacman": "Ms. Pac-Man",
    "toy": "Toy",
}


def _confusion(name: str, title: str) -> Column:
    return unit_column("fidelity", name, title, "higher", aggregate="confusion")


def _timing(name: str, title: str, direction: Direction) -> Column:
    return unit_column("timing", name, title, direction, aggregate="timing", bounds=(0.0, None))


def _catalog() -> list[Column]:
    columns = [
        _confusion("accuracy", "Accuracy"),
        _confusion("precision", "Precision"),
        _confusion("recall", "Recall"),
        _confusion("f1", "F1"),
        _confusion("precision_all", "Precision, all actions"),
        _confusion("recall_all", "Recall, all actions"),
        _confusion("f1_all", "F1, all actions"),
        _confusion("f1_harmonic", "F1, harmonic"),
        _confusion("accuracy_ovr", "Accuracy, one vs rest"),
        unit_column("fidelity", "mask_area", "Mask area", "none"),
        unit_column("fidelity", "degenerate", "Constant maps", "none"),
    ]
    for f in FRACTIONS:
        columns += [
            unit_column("auc", f"deletion@{f}", f"del@{f}", "lower", against_controls=True),
            unit_column("auc", f"insertion@{f}", f"ins@{f}", "higher", against_controls=True),
        ]
    columns += [
        _timing("seconds_per_state", "Seconds per state", "lower"),
        _timing("queries_per_state", "Queries per state", "lower"),
        _timing("fit_seconds", "Fit (s)", "none"),
        _timing("total_seconds", "Test split (s)", "lower"),
    ]
    for b in BUDGETS:
        columns += [
            unit_column("audit", f"agreement@{b}", f"agree@{b}", "higher", against_controls=True)
        ]
    for b in BUDGETS:
        columns += [
            unit_column("audit", f"distance@{b}", f"dist@{b}", "lower", against_controls=True)
        ]
    columns += [
        unit_column("audit", "overshoot", "overshoot", "none", bounds=(-1.0, 1.0)),
        unit_column("audit", "sparsity", "sparsity", "none"),
        unit_column("audit", "counterfactual_flip", "flip", "higher"),
        unit_column("audit", "counterfactual_flip_random", "flip, random", "none"),
        unit_column("audit", "steering", "steering", "none"),
        unit_column("audit", "blind_share", "blind share", "lower"),
        unit_column("audit", "randomization", "randomization", "lower"),
        unit_column("audit", "stability", "stability", "none", bounds=(-1.0, 1.0)),
    ]
    swept = [column for column in columns if column.name == "accuracy" or column.against_controls]
    for reference in REFERENCES:
        for column in swept:
            update = {"name": f"{reference}/{column.name}", "table": "references"}
            columns.append(column.model_copy(update=update))
    return columns


COLUMNS = {column.name: column for column in _catalog()}


METRICS = {
    "fidelity": ("confidence", "predicted", "mask_area", "degenerate"),
    "auc": tuple(name for name, column in COLUMNS.items() if column.table == "auc"),
    "timing": (),
    "budgets": tuple(f"{kind}@{b}" for b in BUDGETS for kind in ("agreement", "distance")),
    "overshoot": ("overshoot",),
    "sparsity": ("sparsity",),
    "counterfactual": ("counterfactual_flip", "counterfactual_flip_random"),
    "steering": ("steering",),
    "blind_share": ("blind_share",),
    "randomization": ("randomization",),
    "stability": ("stability",),
    "references": (),
    "gallery": (),
}
"""Each one's per-state columns. Those of `references` are all that have a slash."""
USE_CURVES = ("auc", "overshoot", "references")
WITHOUT_SCORED_MAPS = ("timing", "truth", "blind_share")
GAINED_FRAMES = (
    "visionmask",
    "occlusion",
    "gradient",
    "smoothgrad",
    "integrated-gradients",
    "deeplift",
)
"""The built-ins that have had the option `frames` since."""
SAME_ON_OUR_AGENTS = {"gradcam": 2, "deeplift": 1}
"""The next version of each differs only on activations and masks that our agents do not have."""
OUR_AGENTS = ("bundled", "strong", "hub", "study")
TRUTH_MAX_POINTS = 512
"""The cap on the curves of truth in format 2, whatever `curve.max_points` was."""


def from_format_2(old: dict[str, Any]) -> Record:
    """Return the record that the JSON of format 2 describes."""
    record = copy.deepcopy(old)
    record["format"] = 3
    method = record["identity"]["explainer"]
    if method.get("built_in"):
        method["source"] = ""
        _update_built_in(method, record["agent"]["name"])
    if record.get("title") == "VisionMask" and method["options"].get("backbone") == "compact":
        record["title"] = "VisionMask (compact)"
    command = record["provenance"]["command"].lower()
    method["is_file"] = not method.get("built_in") and f"{method['name'].lower()}.npz" in command
    if "--preset" in command:  # Whatever no flag set, the preset may have set by game.
        record["set_by_game"] = [name for name in method["options"] if f".{name}=" not in command]
    for name, measured in record.get("measurements", {}).items():
        identity = measured["identity"]
        is_ours = identity.get("built_in")
        if is_ours:
            identity["source"] = ""
        if is_ours and name == "steering" and record["agent"]["name"] in OUR_AGENTS:
            identity["version"] = 2  # It differs only where an agent masks actions.
        if is_ours and name == "truth":
            identity["options"]["max_points"] = TRUTH_MAX_POINTS
            for column in measured["columns"]:
                column["against_controls"] &= not column["name"].startswith("localization")
        if not (is_ours and name in WITHOUT_SCORED_MAPS):
            measured["fit"] = record.get("fit", "")
    return Record.model_validate(record)


def _update_built_in(method: dict[str, Any], agent: str) -> None:
    """Describe a built-in explainer as today's code does, where its maps are still the same."""
    name = method["name"]
    if name in GAINED_FRAMES:
        method["options"]["frames"] = False
    if agent in OUR_AGENTS and SAME_ON_OUR_AGENTS.get(name) == method["version"]:
        method["version"] += 1


def from_format_1(old: dict[str, Any], header: list[str]) -> Record:
    """Return the record that the JSON of format 1 describes.

    `header` is that of the per-state table, which alone tells how deep the audit was.
    """
    record = copy.deepcopy(old)
    method = record["identity"]["explainer"]
    method["built_in"] = not method["source"] and method["name"] in EXPLAINER_TITLES
    if method["built_in"] and method["name"] in ("greydanus", "sarfa"):
        method["options"]["perturb"] = "blur"
    if method["built_in"] and method["name"] == record["explainer"]:
        record["title"] = EXPLAINER_TITLES[method["name"]]
    else:
        record["position"] = FIRST_OWN_POSITION
    record["env_title"] = GAME_TITLES.get(record["env"], "")
    if record["status"] == "ok":
        measurements = {name: _measurement(name, old, header) for name in METRICS}
        record["measurements"] = {name: found for name, found in measurements.items() if found}
        record["lines"] = record["identity"]["conditions"]["states"]
    return from_format_2(record)


def _measurement(name: str, old: dict[str, Any], header: list[str]) -> dict[str, Any] | None:
    """Return a metric's part of a record of format 1, as format 2 would have had it."""
    if name == "references":
        fields = [field for field in header if "/" in field]
    elif name == "fidelity":
        fields = list(METRICS[name])  # Every table had them, so one without is damaged.
    else:
        fields = [field for field in header if field in METRICS[name]]
    if name == "timing":
        details = old.get("timing") or {}
        columns = [column for column in COLUMNS.values() if column.table == "timing"]
    else:
        details = {}
        columns = [column for column in COLUMNS.values() if column.source in fields]
    if not (fields or details or name == "gallery"):
        return None
    options = {}
    if name in USE_CURVES:
        options["max_points"] = old["identity"]["conditions"]["max_points"]
    table = name if name in ("fidelity", "auc", "timing", "gallery") else "audit"
    return {
        "identity": {"name": name, "options": options, "built_in": True},
        "position": list(METRICS).index(name),
        "shown": table in old["tables"],
        "columns": columns,
        "fields": fields,
        "details": details,
        "provenance": [old["provenance"]],
    }
