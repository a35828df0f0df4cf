"""A methods paragraph and its BibTeX, for pasting into a paper."""

import re

from bench.report import wording
from bench.report.tex import escape
from bench.statistics.estimates import MIN_EPISODES, RESAMPLES
from bench.statistics.scores import GameScores
from bench.store.records import Record

STUDY = """@misc{zuo2024why,
  title={Why the Agent Made that Decision: Explaining Deep Reinforcement Learning with
    Vision Masks},
  author={Zuo, Rui and others},
  year={2024}, eprint={2411.16120v1}, archivePrefix={arXiv}}"""


def methods_paragraph(games: list[GameScores]) -> str:
    """LaTeX."""
    record = games[0].record
    conditions, version = record.identity.conditions, record.provenance.packages
    rows = {row.label: row for game in games for row in game.rows if row.record.status == "ok"}
    titles = {label: title for game in games for label, title in game.titles.items()}
    names = {
        control: ", ".join(
            escape(titles[label]) + _cite(row.record.citation)
            for label, row in rows.items()
            if row.record.control == control
        )
        for control in (False, True)
    }
    seeds = {r.record.seed for row in rows.values() for r in row.results} - {None}
    played = ", ".join(escape(f"{g.title} ({g.record.agent.name} agent)") for g in games)
    sentences = [
        f"We compared {names[False] or 'the controls'} with rl-saliency-bench "
        f"{version.get('rl-saliency-bench', '')}, whose protocol follows Zuo et al.{_cite(STUDY)}, "
        f"on {played}.",
        f"Each game has {conditions.states} {wording.split(games)} states, from episodes that no "
        f"explainer was trained on. Masked pixels show the {conditions.reference} reference.",
    ]
    if names[True]:
        sentences.append(f"The controls ({names[True]}) never look at the agent.")
    if seeds:
        listed = ", ".join(map(str, sorted(seed or 0 for seed in seeds)))
        sentences.append(f"Stochastic explainers used the seed{'s' * (len(seeds) > 1)} {listed}.")
        sentences += map(escape, wording.missing_seeds(games))
    if conditions.max_points and any(game.metrics("auc") for game in games):
        sentences.append(
            f"Insertion and deletion curves are exact for up to {conditions.max_points} pixels "
            "that differ from the reference, and are interpolated from that many points beyond."
        )
    if any(game.metrics("truth") for game in games):
        sentences.append(
            "For ground truth, two copies of each agent were fine-tuned to heed different marks "
            "planted in real frames, and only states on which both obeyed their rule were scored."
        )
    sentences.append(
        rf"With at least {MIN_EPISODES} episodes, 95\% intervals and paired tests use Student's t "
        f"with a standard error from {RESAMPLES} bootstrap resamples of whole episodes, and "
        "p-values are corrected by Holm's method for each game and metric."
    )
    return " ".join(sentences)


def citations(records: list[Record]) -> str:
    """Each entry once, though several explainers cite it."""
    texts = [STUDY, *(record.citation for record in records if record.status == "ok")]
    entries: dict[str, str] = {}
    for text in texts:
        entries = _entries(text) | entries
    return "\n\n".join(entries[key] for key in sorted(entries))


def _cite(bibtex: str) -> str:
    keys = ",".join(_entries(bibtex))
    return keys and rf"~\cite{{{keys}}}"


def _entries(bibtex: str) -> dict[str, str]:
    """By key. An entry runs to the start of the next."""
    starts = list(re.finditer(r"@\w+\s*\{\s*([^,\s{}]+)\s*,", bibtex))
    ends = [*(start.start() for start in starts[1:]), None]
    return {
        start[1]: bibtex[start.start() : end].strip()
        for start, end in zip(starts, ends, strict=False)
    }
