"""Reading records of format 1, which described neither their metrics nor their columns."""

from typing import Any

from bench.identity import FORMAT_1, Identity
from bench.store.columns import Column, Direction, share
from bench.store.records import FIRST_OWN_POSITION, Measurement, Provenance, Record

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
    return share("fidelity", name, title, "higher", aggregate="confusion")


def _timing(name: str, title: str, direction: Direction) -> Column:
    return share("timing", name, title, direction, aggregate="timing", bounds=(0.0, None))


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
        share("fidelity", "mask_area", "Mask area", "none"),
        share("fidelity", "degenerate", "Constant maps", "none"),
    ]
    for f in FRACTIONS:
        columns += [
            share("auc", f"deletion@{f}", f"del@{f}", "lower", against_controls=True),
            share("auc", f"insertion@{f}", f"ins@{f}", "higher", against_controls=True),
        ]
    columns += [
        _timing("seconds_per_state", "Seconds per state", "lower"),
        _timing("queries_per_state", "Queries per state", "lower"),
        _timing("fit_seconds", "Fit (s)", "none"),
        _timing("total_seconds", "Test split (s)", "lower"),
    ]
    for b in BUDGETS:
        columns += [share("audit", f"agreement@{b}", f"agree@{b}", "higher", against_controls=True)]
    for b in BUDGETS:
        columns += [share("audit", f"distance@{b}", f"dist@{b}", "lower", against_controls=True)]
    columns += [
        share("audit", "overshoot", "overshoot", "none", bounds=(-1.0, 1.0)),
        share("audit", "sparsity", "sparsity", "none"),
        share("audit", "counterfactual_flip", "flip", "higher"),
        share("audit", "counterfactual_flip_random", "flip, random", "none"),
        share("audit", "steering", "steering", "none"),
        share("audit", "blind_share", "blind share", "lower"),
        share("audit", "randomization", "randomization", "lower"),
        share("audit", "stability", "stability", "none", bounds=(-1.0, 1.0)),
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


def migrated(old: dict[str, Any], header: list[str]) -> Record:
    """`header` is that of the per-state table, which alone tells how deep the audit was."""
    method, label = old["identity"]["explainer"], old["explainer"]
    built_in = not method["source"] and method["name"] in EXPLAINER_TITLES
    method = method | {"source": FORMAT_1 + method["source"], "built_in": built_in}
    if built_in and method["name"] in ("greydanus", "sarfa"):
        method["options"] = method["options"] | {"perturb": "blur"}
    is_stock = built_in and method["name"] == label
    new = {
        "format": 2,
        "env_title": GAME_TITLES.get(old["env"], ""),
        "title": EXPLAINER_TITLES[label] if is_stock else "",
        "position": old["position"] if is_stock else FIRST_OWN_POSITION,
        "identity": old["identity"] | {"explainer": method},
    }
    if old["status"] == "ok":
        measurements = {name: _measurement(name, old, header) for name in METRICS}
        new["measurements"] = {name: found for name, found in measurements.items() if found}
        new["lines"] = old["identity"]["conditions"]["states"]
    return Record.model_validate(old | new)


def _measurement(name: str, old: dict[str, Any], header: list[str]) -> Measurement | None:
    fields = [field for field in header if field in METRICS[name]]
    if name == "references":
        fields = [field for field in header if "/" in field]
    if name == "fidelity":
        fields = list(METRICS[name])  # Every table had them, so one without is damaged.
    details = (old.get("timing") or {}) if name == "timing" else {}
    if not (fields or details or name == "gallery"):
        return None
    columns = [c for c in COLUMNS.values() if c.source in fields or c.table == name == "timing"]
    options = {"max_points": old["identity"]["conditions"]["max_points"]}
    identity = Identity(
        name=name, source=FORMAT_1, options=options if name in USE_CURVES else {}, built_in=True
    )
    family = name if name in ("fidelity", "auc", "timing", "gallery") else "audit"
    return Measurement(
        identity=identity,
        definition=identity.digest,
        position=list(METRICS).index(name),
        shown=family in old["tables"],
        columns=columns,
        fields=fields,
        details=details,
        provenance=[Provenance(**old["provenance"])],
    )
