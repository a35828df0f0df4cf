"""From `--explainers` to the rows of the tables."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from agents.userfiles import imports_from
from bench.engine.imported import ImportedMaps
from bench.engine.unit import Failure
from bench.errors import InputError
from bench.settings import SECTIONS, Options, Settings, comma_list
from explainers import Explainer, ExplainerError, LearnedExplainer, registry
from explainers.options import resolve_options

MAX_LABEL_BYTES = 64


@dataclass(frozen=True)
class Choice:
    """One item of `--explainers`."""

    label: str
    source: registry.Entry | ImportedMaps
    by_name: bool = True


@dataclass(frozen=True)
class Row:
    """A choice that has been imported, with its options resolved for one game."""

    label: str
    source: registry.Entry | ImportedMaps
    code: str = ""
    """The digest of a plugin's source, or of a file of maps."""
    version: int = 1
    options: dict[str, Any] = field(default_factory=dict)
    stochastic: bool = False
    outputs_mask: bool = False
    signed: bool = False
    learned: bool = False
    citation: str = ""
    failure: Failure | None = None
    skipped: str = ""

    @property
    def imported(self) -> ImportedMaps | None:
        """The file of maps, for a row that cannot be called."""
        return self.source if isinstance(self.source, ImportedMaps) else None

    @property
    def control(self) -> bool:
        return isinstance(self.source, registry.Entry) and self.source.group == "control"

    @property
    def position(self) -> int:
        """Built-ins keep the registry's order, and everything else follows them."""
        names = [name for name, *_ in registry.BUILT_IN]
        built_in = not self.code and self.source.name in names
        return names.index(self.source.name) if built_in else len(names)

    def identity(self) -> Any:
        return self.source.name, self.code, self.version, self.options, self.outputs_mask

    def explainer_class(self) -> type[Explainer]:
        assert isinstance(self.source, registry.Entry)
        if self.source.source() != self.code:
            raise RuntimeError("Its source has changed. Run again, after restarting any cluster.")
        return load_class(self.source)


def load_class(entry: registry.Entry) -> type[Explainer]:
    neighbours: AbstractContextManager = nullcontext()
    if entry.file:
        neighbours = imports_from(entry.file.parent)
    with neighbours:
        return entry.load()


def choose(text: str, with_controls: bool = True) -> list[Choice]:
    """Parse `--explainers`, and import nothing."""
    items = comma_list(text)
    if not items:
        raise InputError("--explainers is empty. Give names, `paper` or `all`.")
    choices = [choice for item in items for choice in _expand(item)]
    entries = registry.entries().values() if with_controls else ()
    choices += [Choice(entry.name, entry) for entry in entries if entry.group == "control"]
    unique: dict[str, Choice] = {}
    for choice in sorted(choices, key=lambda choice: not choice.by_name):
        if unique.setdefault(choice.label.casefold(), choice).source != choice.source:
            raise InputError(
                f"Two explainers would be called {choice.label!r}. Name one, as in other=SPEC."
            )
    return list(unique.values())


def resolve_row(choice: Choice, game: str, settings: Settings, assigned: Options) -> Row:
    """A plugin that cannot be imported becomes a failed row. Bad options are raised."""
    label, source = choice.label, choice.source
    row = Row(label, source)
    if isinstance(source, ImportedMaps):
        if label in assigned:
            raise InputError(f"{label} is a file of maps, and takes no options. Remove its --set.")
        return replace(row, code=source.content, outputs_mask=source.outputs_mask)
    values: dict[str, Any] = {}
    for table in (settings.explainers, settings.games.get(game, {})):
        values |= table.get(source.name, {}) | table.get(label, {})
    try:
        cls = load_class(source)
        options = resolve_options(cls, values | assigned.get(label, {}), label)
        code, version = source.source(), int(cls.version)
    except ExplainerError:
        raise
    except (Exception, SystemExit) as error:
        if package := _missing_extra(source, error):
            reason = f"it needs the package {package!r}, which is not installed"
            if choice.by_name:
                raise InputError(f"Cannot use {label}: {reason}. Install it.") from error
            return replace(row, skipped=reason)
        return replace(row, failure=Failure.of(error))
    return replace(
        row,
        code=code,
        version=version,
        options=asdict(options),
        stochastic=cls.stochastic,
        outputs_mask=cls.outputs_mask,
        signed=cls.signed,
        learned=issubclass(cls, LearnedExplainer),
        citation=str(cls.citation or ""),
    )


def _expand(item: str) -> Iterator[Choice]:
    if item.lower() in ("all", "paper"):
        for entry in registry.entries().values():
            if item.lower() in ("all", entry.group):
                yield Choice(entry.name, entry, by_name=False)
        return
    label, equals, spec = (part.strip() for part in item.partition("="))
    if not equals or Path(item.partition(".py:")[0] + ".py").is_file() or Path(item).is_file():
        label, spec = "", item
    source = ImportedMaps.open(spec) if spec.lower().endswith(".npz") else registry.find(spec)
    label = label or source.name
    if label.lower() in SECTIONS:
        raise InputError(f"{label!r} is a section of the settings. Name the row, as in other=SPEC.")
    if len(label.encode()) > MAX_LABEL_BYTES or not label.isprintable():
        raise InputError(
            f"Shorten the name {label!r} to {MAX_LABEL_BYTES} printable bytes, as in other=SPEC."
        )
    yield Choice(label, source)


def _missing_extra(entry: registry.Entry, error: BaseException) -> str | None:
    if entry.group == "installed" and isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        return package if package != entry.target.replace(":", ".").partition(".")[0] else None
    return None
