"""What a run says of an agent before it explains it."""

from statistics import mean

from agents.notes import preprocessing_note
from bench.datasets.dataset import Dataset
from bench.report.wording import significant


def scores_line(env: str, data: Dataset) -> str:
    """Say how well the agent plays, with a warning if that is no better than random."""
    trace = data.trace
    own = significant(trace.score)
    at_random = significant(mean(trace.random_scores))
    line = f"{env}: the agent scores {own}, and a random player {at_random}."
    if value := trace.value:
        line += (
            f" Its value is explained, whose median is {significant(value.median)} and whose "
            f"deviation is {significant(value.deviation)}."
        )
    else:
        line += _how_it_is_a_choice(data)
    source = data.agent.source
    note = preprocessing_note(data.agent.game, None if source is None else str(source))
    if trace.beats_random():
        return f"{line} {note}".strip()
    return (
        f"Warning: {line} The agent plays no better than random. Check its preprocessing "
        "(frame skip, stacking, channel order, a second division by 255); if it is a Q-network "
        f"of your own, give it the attribute outputs_q_values = True. {note}".strip()
    )


def _how_it_is_a_choice(data: Dataset) -> str:
    trace = data.trace
    line = ""
    if typical := trace.typical_actions:
        line += (
            f" Its {len(typical.centres)} typical actions hold {typical.variance_share:.0%} of "
            "the variance of its actions."
        )
    if combinations := trace.combinations:
        line += (
            f" It is explained as a choice among {len(combinations.actions)} combinations, which "
            f"hold {combinations.greedy_share:.0%} of its greedy actions."
        )
    if "temperature" in data.agent.own_settings:
        line += f" Its Q-values are divided by a temperature of {trace.temperature:.3g}."
    return line
