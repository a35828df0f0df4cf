"""An explainer with its options for one game, in a form that any worker can load again."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from torch import nn

from bench.errors import InputError, RunError
from bench.identity import Identity
from bench.jobs.job import Failure
from bench.jobs.process import ProcessDiedError
from bench.jobs.workers import Workers
from bench.maps.imported import ImportedMaps
from bench.maps.rows import RequestedRow
from bench.settings import Options, Settings
from bench.store.records import Method
from explainers import ExplainerError, LearnedExplainer, registry
from explainers.base import Reference
from explainers.loading.sources import Entry, InMemory, InModule, SourceError
from explainers.maps import frame_scale
from explainers.options import resolve_options


@dataclass(frozen=True)
class ExplainerSpec:
    """One row's explainer, and what its class declares."""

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
    scales_with_frame: bool = False
    failure: Failure | None = None
    """Why it could not be imported."""
    skipped: str = ""
    """Why it is left out, if it is."""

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

    @property
    def can_run(self) -> bool:
        return not (self.failure or self.skipped)

    def stored_identity(self, precision: str) -> Method:
        """Return the identity that a record stores."""
        fields = dict(self.identity)
        if self.identity.built_in:  # Computing our own code again gives the same explainer.
            fields["recomputed"] = ""
        return Method(
            **fields,
            outputs_mask=self.outputs_mask,
            signed=self.signed,
            precision="float32" if self.is_control else precision,  # They never ask the agent.
            is_file=self.imported is not None,
        )

    def with_identity(self, **fields: Any) -> "ExplainerSpec":
        return replace(self, identity=self.identity.model_copy(update=fields))

    def on_frames(self, frame: Sequence[int]) -> "ExplainerSpec":
        """Note in a built-in's identity how its lengths are scaled, unless the frame is 84×84."""
        if not self.scales_with_frame or frame_scale(frame) == 1:
            return self
        return self.with_identity(inputs=f"lengths times {frame_scale(frame):.4g}")

    def load_class(self) -> Any:
        """Import the explainer's class, and make sure that it is the one which was described."""
        assert isinstance(self.source, Entry)
        cls = registry.load(self.source.source)
        if self.is_plugin and self.source.source.digest() != self.identity.source:
            raise RunError(f"{self.label} was edited during the run. Run the same command again.")
        return cls

    def build(self, policy: nn.Module, reference: Reference, seed: int) -> Any:
        """Make the explainer. A learned one is not yet fitted."""
        cls = self.load_class()
        return cls(policy, reference, seed=seed, options=resolve_options(cls, self.options))


def specify(
    row: RequestedRow, game: str, settings: Settings, assigned: Options, workers: Workers
) -> ExplainerSpec:
    """Resolve a row's options for one game, and read what its class declares.

    A plugin that cannot be imported gives a spec with a `failure`. Bad options are raised.
    """
    source = row.source
    own = assigned.get(row.name, {}) | row.swept
    if isinstance(source, ImportedMaps):
        if own:
            raise InputError(f"{row.name} is a file of maps, and takes no options. Remove them.")
        identity = Identity(name=source.name, source=source.content)
        return ExplainerSpec(
            row.label, source, identity, outputs_mask=source.outputs_mask, signed=source.signed
        )
    values = settings.options_of(source.name, row.name, game) | own
    if source.built_in:
        return _describe(row, source, values)
    if isinstance(source.source, InMemory):  # This process has run whatever its module does.
        workers.every_job_runs_users_code = True
    try:
        return workers.call_afresh(_describe, row, source, values, users_code=row.label)
    except ProcessDiedError as error:
        return replace(_unloaded(row.label, source), failure=Failure.without_traceback(error))


def _describe(row: RequestedRow, entry: Entry, values: dict[str, Any]) -> ExplainerSpec:
    label = row.label
    try:
        cls = registry.load(entry.source)
        resolved = resolve_options(cls, values, row.name)
        options = asdict(resolved)
        identity = Identity.of_class(entry, cls.version, options)
    except (ExplainerError, SourceError):
        raise
    except (Exception, SystemExit) as error:
        if not (package := _missing_extra(entry, error)):
            return replace(_unloaded(label, entry), failure=Failure.of(error))
        reason = f"it needs the package {package!r}, which is not installed"
        if row.by_name:
            raise InputError(f"Cannot use {label}: {reason}. Install it.") from error
        return replace(_unloaded(label, entry), skipped=reason)
    return ExplainerSpec(
        label,
        entry,
        identity,
        options,
        title=cls.title_with(resolved) if label == entry.name else "",
        citation=str(cls.citation or ""),
        stochastic=bool(cls.stochastic),
        outputs_mask=bool(cls.outputs_mask),
        signed=bool(cls.signed),
        learned=issubclass(cls, LearnedExplainer),
        scales_with_frame=entry.built_in and cls.scales_with_frame,
    )


def _unloaded(label: str, entry: Entry) -> ExplainerSpec:
    return ExplainerSpec(label, entry, Identity(name=entry.name, built_in=entry.built_in))


def _missing_extra(entry: Entry, error: BaseException) -> str | None:
    """Return the package that an installed plugin imports and lacks, if that is the error."""
    is_installed = entry.group == "installed" and isinstance(entry.source, InModule)
    if is_installed and isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        own_package = str(entry.source).replace(":", ".").partition(".")[0]
        return package if package != own_package else None
    return None
