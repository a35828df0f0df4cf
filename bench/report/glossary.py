"""The glossary says in plain words what each column measures, for captions and for the page."""

from collections.abc import Sequence

from bench.report import wording
from bench.store.columns import Column

MEANINGS = {
    "prediction": "the rank correlation between a map's sum over randomly hidden squares and the "
    "fall in the action's log-odds",
    **dict.fromkeys(
        ["prediction@small", "prediction@medium", "prediction@large"],
        "prediction with squares of 3, 6 or 12 pixels in a frame of 84",
    ),
    **dict.fromkeys(
        ["prediction@one", "prediction@few", "prediction@half"],
        "prediction with one square, 15% of them or half of them hidden",
    ),
    "pointing": "how often a map prefers a cause that was planted in the frame to a decoy",
    "real": "how often a map prefers the more important of two parts of a real frame",
    "pointing@": "the planted test under one rule",
    "pointing@when": "how often a map for each frame blames the right frame",
    "real@constant": "1 if every map of the row is the same at every pixel",
    "real@": "the real test under one rule",
    "localization": "how fully a map's top pixels cover a planted mark, which ranks nothing",
    "localization@": "localization under one rule",
    "insertion@": "the action's mean probability as the map's top {} of pixels is revealed",
    "deletion@": "the action's mean probability as the map's top {} of pixels is hidden",
    "frame_insertion@": "insertion over the pixels of single frames",
    "frame_deletion@": "deletion over the pixels of single frames",
    "accuracy": "how often the agent keeps its action when the map is used as a mask",
    "accuracy_ovr": "accuracy with each action against the rest",
    **dict.fromkeys(
        ["precision", "recall", "f1"],
        "the masked state's action against the true one, averaged over the actions taken",
    ),
    **dict.fromkeys(
        ["precision_all", "recall_all", "f1_all"], "the same, averaged over all the game's actions"
    ),
    "f1_harmonic": "the harmonic mean of precision and recall over all the actions",
    "mask_area": "the share of the frame that the mask keeps",
    "degenerate": "the share of maps that are the same at every pixel",
    "agreement@": "how often the action stays when only the map's top {} of live pixels is kept",
    "distance@": "how far the probabilities move when only the top {} of live pixels is kept",
    "sparsity": "how much of a mask lies on few pixels, as a Gini index",
    "counterfactual_flip": "how often removing the map's leading object changes the action",
    "counterfactual_flip_random": "how often removing a random object does",
    "blind_share": "the share of a map's top pixels in a half of the frame that the agent is made "
    "blind to",
    "randomization": "the rank correlation with the map of an agent with random weights",
    "steering": "how often the top pixels for an action not taken bring that action about",
    "overshoot": "how far insertion rises above the action's probability on the whole state",
    "stability": "the rank correlation with the map after noise of one grey level",
    "seconds_per_state": "the time to explain one state",
    "queries_per_state": "the states passed through the agent for one map",
    "fit_seconds": "the time to train a learned explainer",
    "total_seconds": "the time to explain all the scored states, without the fit",
}
"""A name that ends in @ stands for all its columns, and {} for their shares of the pixels."""


def definitions(columns: Sequence[Column]) -> dict[str, str]:
    """Return what the built-in columns measure, by their titles. Like columns share an entry."""
    by_meaning: dict[str, list[Column]] = {}
    for column in columns:
        family, at, _ = column.name.partition("@")
        meaning = MEANINGS.get(column.name) or MEANINGS.get(family + at)
        if meaning and column.table != "custom":
            by_meaning.setdefault(meaning, []).append(column)
    found = {}
    for meaning, alike in by_meaning.items():
        if "{}" in meaning:
            meaning = meaning.format(wording.listed(map(_share, alike), last="or"))
        found[", ".join(column.title for column in alike)] = meaning
    return found


def _share(column: Column) -> str:
    """Write the share of the pixels in a name such as `insertion@0.25` or `agreement@25`."""
    number = float(column.name.partition("@")[2])
    return f"{100 * number if number <= 1 else number:g}%"
