"""What records of format 1 leave unsaid: their columns, and the titles of their rows and games."""

from typing import Any

from bench.results.columns import Column, Direction, Table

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


def _column(table: Table, name: str, title: str, direction: Direction, **more: Any) -> Column:
    more = {"bounds": (0.0, 1.0)} | more
    return Column(name=name, title=title, direction=direction, table=table, **more)


def _confusion(name: str, title: str) -> Column:
    return _column("fidelity", name, title, "higher", aggregate="confusion")


def _timing(name: str, title: str, direction: Direction) -> Column:
    return _column("timing", name, title, direction, aggregate="timing", bounds=(0.0, None))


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
        _column("fidelity", "mask_area", "Mask area", "none"),
        _column("fidelity", "degenerate", "Constant maps", "none"),
    ]
    for f in FRACTIONS:
        columns += [
            _column("auc", f"deletion@{f}", f"del@{f}", "lower", against_controls=True),
            _column("auc", f"insertion@{f}", f"ins@{f}", "higher", against_controls=True),
        ]
    columns += [
        _timing("seconds_per_state", "Seconds per state", "lower"),
        _timing("queries_per_state", "Queries per state", "lower"),
        _timing("fit_seconds", "Fit (s)", "none"),
        _timing("total_seconds", "Test split (s)", "lower"),
    ]
    for b in BUDGETS:
        columns += [
            _column("audit", f"agreement@{b}", f"agree@{b}", "higher", against_controls=True)
        ]
    for b in BUDGETS:
        columns += [_column("audit", f"distance@{b}", f"dist@{b}", "lower", against_controls=True)]
    columns += [
        _column("audit", "overshoot", "overshoot", "none", bounds=(-1.0, 1.0)),
        _column("audit", "sparsity", "sparsity", "none"),
        _column("audit", "counterfactual_flip", "flip", "higher"),
        _column("audit", "counterfactual_flip_random", "flip, random", "none"),
        _column("audit", "steering", "steering", "none"),
        _column("audit", "blind_share", "blind share", "lower"),
        _column("audit", "randomization", "randomization", "lower"),
        _column("audit", "stability", "stability", "none", bounds=(-1.0, 1.0)),
    ]
    swept = [column for column in columns if column.name == "accuracy" or column.against_controls]
    for reference in REFERENCES:
        for column in swept:
            update = {"name": f"{reference}/{column.name}", "table": "references"}
            columns.append(column.model_copy(update=update))
    return columns


COLUMNS = {column.name: column for column in _catalog()}


def columns_of(tables: list[str]) -> dict[str, Column]:
    """Those that a record may hold. Only its per-state table tells if the audit was deep."""
    asked = [*tables, "references"] if "audit" in tables else tables
    return {name: column for name, column in COLUMNS.items() if column.table in asked}
