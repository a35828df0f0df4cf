"""An explainer with its options for one game, in a form that any worker can load again."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from torch import nn

from bench.errors import InputError, RunError
from bench.identity import Identity
from bench.jobs.job import Failure
from bench.jobs.process import ProcessDiedError
from bench.jobs.workers import Workers
from bench.maps.choices import Choice
from bench.maps.imported import ImportedMaps
from bench.settings import Options, Settings
from explainers import ExplainerError, LearnedExplainer, registry
from explainers.base import Reference
from explainers.loading.catalog import Entry
from explainers.loading.sources import InModule, SourceError
from explainers.options import resolve_options


@dataclass(frozen=True)
class ExplainerSpec:
    label: str
    source: Entry | ImportedMaps
    identity: Identity
    options: dict[str, Any] = field(default_factory=dict)
    title: str = ""
    citation: str = ""
    stochastic: bool = False
    outputs_mask: bool = False
    signed: bool = False
    learned: bool = False
    failure: Failure | None = None
    """Why it could not be imported."""
    skipped: str = ""

    @property
    def imported(self) -> ImportedMaps | None:
        """The file of maps, for a row that cannot be called."""
        return self.source if isinstance(self.source, ImportedMaps) else None

    @property
    def is_control(self) -> bool:
        return isinstance(self.source, Entry) and self.source.group == "control"

    @property
    def is_stock(self) -> bool:
        """Whether it is a built-in under its own name."""
        return self.identity.built_in and self.label == self.identity.name

    @property
    def is_plugin(self) -> bool:
        return isinstance(self.source, Entry) and not self.source.built_in

    def cache_identity(self) -> Any:
        """A plugin may build on any built-in explainer, which its own digest does not cover."""
        ours = [entry.source.digest() for entry in registry.built_in()] if self.is_plugin else []
        return self.identity.digest, ours

    def build(self, policy: nn.Module, reference: Reference, seed: int) -> Any:
        assert isinstance(self.source, Entry)
        cls = registry.load(self.source.source)
        if self.source.source.digest() != self.identity.source:
            raise RunError(
                f"{self.label} was edited during the run. Run the same command again, after "
                "restarting any cluster."
            )
        return cls(policy, reference, seed=seed, options=resolve_options(cls, self.options))


def specify(
    choice: Choice, game: str, settings: Settings, assigned: Options, workers: Workers
) -> ExplainerSpec:
    """A plugin that cannot be imported gives a failed spec. Bad options are raised."""
    label, source = choice.label, choice.source
    own = assigned.get(choice.name, {}) | choice.swept
    if isinstance(source, ImportedMaps):
        if own:
            raise InputError(f"{choice.name} is a file of maps, and takes no options. Remove them.")
        identity = Identity(name=source.name, source=source.content)
        return ExplainerSpec(
            label, source, identity, outputs_mask=source.outputs_mask, signed=source.signed
        )
    values: dict[str, Any] = {}
    for table in (settings.explainers, settings.games.get(game, {})):
        values |= table.get(source.name, {}) | table.get(choice.name, {})
    if source.built_in:
        return _describe(choice, source, values | own)
    try:
        return workers.call_locally(_describe, choice, source, values | own)
    except ProcessDiedError as error:
        return replace(_unloaded(label, source), failure=Failure(str(error), f"{error}\n"))


def _describe(choice: Choice, entry: Entry, values: dict[str, Any]) -> ExplainerSpec:
    label = choice.label
    try:
        cls = registry.load(entry.source)
        options = asdict(resolve_options(cls, values, choice.name))
        identity = Identity.of(
            options,
            name=entry.name,
            version=cls.version,
            source=entry.source.digest(),
            built_in=entry.built_in,
        )
    except (ExplainerError, SourceError):
        raise
    except (Exception, SystemExit) as error:
        if not (package := _missing_extra(entry, error)):
            return replace(_unloaded(label, entry), failure=Failure.of(error))
        reason = f"it needs the package {package!r}, which is not installed"
        if choice.by_name:
            raise InputError(f"Cannot use {label}: {reason}. Install it.") from error
        return replace(_unloaded(label, entry), skipped=reason)
    return ExplainerSpec(
        label,
        entry,
        identity,
        options,
        title=_own_title(cls) if label == entry.name else "",
        citation=str(cls.citation or ""),
        stochastic=bool(cls.stochastic),
        outputs_mask=bool(cls.outputs_mask),
        signed=bool(cls.signed),
        learned=issubclass(cls, LearnedExplainer),
    )


def _own_title(cls: type) -> str:
    """A variant of RISE is not called RISE."""
    return str(vars(cls).get("title", ""))


def _unloaded(label: str, entry: Entry) -> ExplainerSpec:
    return ExplainerSpec(label, entry, Identity(name=entry.name, built_in=entry.built_in))


def _missing_extra(entry: Entry, error: BaseException) -> str | None:
    is_installed = entry.group == "installed" and isinstance(entry.source, InModule)
    if is_installed and isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        own_package = str(entry.source).replace(":", ".").partition(".")[0]
        return package if package != own_package else None
    return None
