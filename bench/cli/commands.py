"""The commands. Each imports what it needs when called, so that `--help` and `list` are instant."""

from collections.abc import Sequence

import typer

from agents import AgentError
from bench.cli import explain, info, own_agent, plugins, results, run, train
from bench.cli.shared import complain
from bench.errors import InputError, RunError
from explainers import ExplainerError
from explainers.loading.sources import SourceError

app = typer.Typer(
    help="Compare saliency explainers on real Atari and Super Mario agents.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(results.report)
app.command()(results.table)
app.command()(results.figure)
app.command()(run.export)
app.command()(own_agent.trust)
app.command()(own_agent.moments)
app.command()(explain.explain)
app.command()(explain.reliance)
app.command()(plugins.new_explainer)
app.command()(plugins.check)
app.command()(results.compare)
app.command()(run.verify)
app.command("list")(info.list_everything)
app.command()(info.cache)
app.command()(train.train_agent)

INTERRUPTED = 130


def run_command(arguments: Sequence[str]) -> int:
    """Run a command. It returns 0 for success, 1 for failed work or checks, and 2 for bad input."""
    try:
        app(list(arguments), prog_name="rl-saliency-bench")
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            resume = "Finished work is kept. Run the same command again to resume."
            complain(" ".join([resume, *_notes(stop)]), "Interrupted")
        return int(stop.code or 0)
    except (InputError, AgentError, ExplainerError, SourceError) as error:
        complain(error)
        return 2
    except RunError as error:
        complain(" ".join([str(error), *_notes(error)]))
        return 1
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        complain(f"{cause}. Mend that, then run the same command again: finished work is kept.")
        return 1
    return 0


def _notes(error: BaseException | None) -> list[str]:
    """Return the notes of an exception and of what led to it, but not a worker's traceback."""
    if error is None:
        return []
    notes = [note for note in getattr(error, "__notes__", ()) if "\n" not in note]
    return [*notes, *_notes(error.__context__)]
