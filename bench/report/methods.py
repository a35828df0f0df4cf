"""This module writes a methods paragraph and its BibTeX, for pasting into a paper."""

import re
from collections.abc import Iterator

from bench.report import wording
from bench.report.typesetting import escape
from bench.statistics.estimates import MIN_EPISODES, RESAMPLES
from bench.statistics.scores import EnvScores, RowScores, row_titles
from bench.store.records import Record
from bench.store.roles import PLANTED, PREDICTION, REAL

STUDY = """@misc{zuo2024why,
  title={Why the Agent Made that Decision: Explaining Deep Reinforcement Learning with
    Vision Masks},
  author={Zuo, Rui and others},
  year={2024}, eprint={2411.16120v1}, archivePrefix={arXiv}}"""
SAMPLED = {
    PREDICTION: "Prediction was",
    PLANTED: "Planted causes were",
    REAL: "Real causes were",
    "accuracy": "Fidelity was",
    "insertion@0.25": "Insertion and deletion were",
    "seconds_per_state": "Time was",
}
"""Each of these columns gives the sample of one kind of score."""


def methods_paragraph(envs: list[EnvScores]) -> str:
    """Describe in LaTeX what was compared, on what, and how."""
    conditions = envs[0].record.identity.conditions
    version = envs[0].record.provenance.packages.get("rl-saliency-bench", "")
    rows = {row.label: row for env in envs for row in env.rows if row.record.status == "ok"}
    titles = row_titles(envs)
    explainers = _cited([row for row in rows.values() if row.kind == "explainer"], titles)
    controls = _cited([row for row in rows.values() if row.record.control], titles)
    played = ", ".join(escape(_game_and_agent(env)) for env in envs)

    sentences = [
        f"We compared {explainers or 'the controls'} with rl-saliency-bench {version}, whose "
        f"protocol follows Zuo et al.{_cite(STUDY)}, on {played}.",
        f"The {wording.split(envs)} states are from episodes that no explainer was trained on. "
        f"Masked pixels show the {conditions.reference} reference.",
        *_samples(envs),
        *map(escape, wording.missing_seeds(envs)),
    ]
    seeds = {result.record.seed for row in rows.values() for result in row.results}
    if drawn := sorted(seed for seed in seeds if seed is not None):
        sentences.append(f"Stochastic explainers drew on the {wording.seed_list(drawn)}.")
    if controls:
        sentences.append(f"The controls ({controls}) never look at the agent.")
    if conditions.max_points and any(env.column_names("auc") for env in envs):
        sentences.append(
            f"Insertion and deletion curves are exact for up to {conditions.max_points} pixels "
            "that differ from the reference, and are interpolated from that many points beyond."
        )
    if any(PREDICTION in env.columns for env in envs):
        sentences.append(
            "Prediction is Spearman's correlation between a map's sum over randomly hidden square "
            "cells and the fall in the action's log-odds, averaged over three sizes of cell and "
            "three amounts."
        )
    if any(PLANTED in env.columns for env in envs):
        sentences.append(
            "For ground truth, two copies of each agent were fine-tuned to heed different marks "
            "planted in real frames, and only states on which both obeyed their rule were scored."
        )
    if any(REAL in env.columns for env in envs):
        sentences.append(
            "Real causes are pairs of windows in unaltered states where one window matters more "
            "to the action than the other, whichever of the remaining windows are hidden."
        )
    sentences.append(
        rf"With at least {MIN_EPISODES} episodes, 95\% intervals and paired tests use Student's t "
        f"with a standard error from {RESAMPLES} bootstrap resamples of whole episodes, and "
        "p-values are corrected by Holm's method over all pairs of the explainers, for each "
        "game and metric."
    )
    return " ".join(sentences)


def _samples(envs: list[EnvScores]) -> Iterator[str]:
    """Say on how many states, envs and seeds each kind of score was measured."""
    for column_name, subject in SAMPLED.items():
        rows = [row for env in envs for row in env.rows if row.summary(column_name).known]
        if not rows:
            continue
        states = wording.span([row.summary(column_name).n for row in rows]).replace("–", " to ")
        count = len({row.record.env for row in rows})
        places = ""
        if len(envs) > 1:
            some = f"{count} of " if count < len(envs) else ""
            places = f" for each of {some}the {len(envs)} {wording.env_noun(envs)}"
        seeds = max(row.summary(column_name).seeds for row in rows)
        drawn = f"up to {seeds} seeds" if seeds > 1 else "one seed"
        yield f"{subject} measured on {states} states{places}, with {drawn}."


def _game_and_agent(env: EnvScores) -> str:
    """Name an env's game and its agent. The title of one of several agents has its label."""
    label = env.name.partition("@")[2]
    return f"{env.title.removesuffix(f' ({label})')} ({env.record.agent.name} agent)"


def _cited(rows: list[RowScores], titles: dict[str, str]) -> str:
    """List the rows' titles, each with its citation."""
    return ", ".join(escape(titles[row.label]) + _cite(row.record.citation) for row in rows)


def citations(records: list[Record]) -> str:
    """Return the BibTeX of the study and the explainers, with each entry once."""
    texts = [STUDY, *(record.citation for record in records if record.status == "ok")]
    entries: dict[str, str] = {}
    for text in texts:
        entries = _entries(text) | entries
    return "\n\n".join(entries[key] for key in sorted(entries))


def _cite(bibtex: str) -> str:
    keys = ",".join(_entries(bibtex))
    return rf"~\cite{{{keys}}}" if keys else ""


def _entries(bibtex: str) -> dict[str, str]:
    """Split BibTeX into its entries, by key. An entry runs to the start of the next."""
    starts = list(re.finditer(r"@\w+\s*\{\s*([^,\s{}]+)\s*,", bibtex))
    ends = [*(start.start() for start in starts[1:]), None]
    return {
        start[1]: bibtex[start.start() : end].strip()
        for start, end in zip(starts, ends, strict=False)
    }
