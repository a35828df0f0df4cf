"""Finding explainers: built in, installed through an entry point, or in a file. All load lazily."""

import inspect
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from explainers.errors import ContractError, ExplainerError
from explainers.sources import file_digest, package_digest, run_file

if TYPE_CHECKING:
    from explainers.base import Explainer

ENTRY_POINTS = "rl_saliency_bench.explainers"
Group = Literal["paper", "baseline", "control", "installed", "file"]

BUILT_IN: list[tuple[str, str, Group, str]] = [
    ("visionmask", "visionmask:VisionMask", "paper", "a mask network trained against the agent"),
    ("lime", "lime:Lime", "paper", "a linear model over hidden segments"),
    ("rise", "rise:Rise", "paper", "random smooth masks, weighted by the action's probability"),
    ("greydanus", "greydanus:Greydanus", "paper", "how much a local blur moves the logits"),
    ("sarfa", "sarfa:Sarfa", "paper", "how specifically a local blur lowers the action"),
    ("gradient", "gradients:Gradient", "baseline", "the size of the input gradient"),
    ("integrated-gradients", "gradients:IntegratedGradients", "baseline", "from the reference"),
    ("occlusion", "occlusion:Occlusion", "baseline", "a sliding patch of the reference"),
    ("gradcam", "gradcam:GradCam", "baseline", "weighted activations of a convolution"),
    ("smoothgrad", "gradients:SmoothGrad", "baseline", "the gradient, averaged over noise"),
    ("deeplift", "deeplift:DeepLift", "baseline", "differences from the reference, passed back"),
    ("kernel-shap", "kernel_shap:KernelShap", "baseline", "Shapley values of LIME's segments"),
    ("random", "controls:Random", "control", "uniform noise"),
    ("ones", "controls:Ones", "control", "keeps the whole state"),
    ("foreground", "controls:Foreground", "control", "keeps what differs from the reference"),
    ("contrast", "controls:Contrast", "control", "how far a pixel is from the reference"),
]


@dataclass(frozen=True)
class Entry:
    """An explainer that has been found, but not imported."""

    name: str
    target: str
    """`module:Class`, or the class's name alone if it is in `file`."""
    group: Group
    summary: str = ""
    file: Path | None = None

    def load(self) -> "type[Explainer]":
        from explainers.base import Explainer

        if self.file:
            module = run_file(self.file)
            if not hasattr(module, self.target):
                classes = [name for name, value in vars(module).items() if inspect.isclass(value)]
                cure = _suggestion(self.target, classes) or "Check the name after the colon."
                raise ExplainerError(f"{self.file.name} has no class {self.target!r}. {cure}")
        cls = getattr(module, self.target) if self.file else resolve_name(self.target)
        if not (inspect.isclass(cls) and issubclass(cls, Explainer)):
            raise ContractError(f"{self.target} must be a subclass of explainers.Explainer.")
        return cls

    def source(self) -> str:
        """A digest of a plugin's code, so that an edit recomputes it. Built-ins have a version."""
        if self.file:
            return file_digest(self.file)
        if self.group != "installed":
            return ""
        return package_digest(self.load().__module__.partition(".")[0])


def entries() -> dict[str, Entry]:
    """The built-in and the installed explainers, by name."""
    found = {
        name: Entry(name, f"explainers.methods.{target}", group, summary)
        for name, target, group, summary in BUILT_IN
    }
    for point in sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
        name, owner = point.name.lower(), point.dist.name if point.dist else point.module
        if name in found:
            raise ExplainerError(
                f"Two explainers are called {name!r}: {found[name].target} and {point.value}. "
                f"Rename the entry point in {owner}, or uninstall it."
            )
        found[name] = Entry(name, f"{point.module}:{point.attr}", "installed", f"from {owner}")
    return found


def find(spec: str) -> Entry:
    """The explainer called `spec`, or the one at `path/to/file.py:Class`."""
    file, _, name = spec.rpartition(":")
    if spec.endswith(".py"):
        raise ExplainerError(f"Name the class as well, as in {spec}:MyExplainer.")
    if file.endswith(".py"):
        path = Path(file).expanduser().resolve()
        if not path.is_file():
            raise ExplainerError(f"There is no file {file}. Check the path before the colon.")
        return Entry(name.lower(), name, "file", file=path)
    known = entries()
    for entry in known.values():
        if entry.name.replace("_", "-") == spec.strip().lower().replace("_", "-"):
            return entry
    cure = _suggestion(spec.lower(), list(known)) or f"Choose from {', '.join(known)}."
    raise ExplainerError(f"Unknown explainer {spec!r}. {cure}")


def create(spec: str, policy: Any, reference: Any, *, seed: int = 0, **options: Any) -> "Explainer":
    """An explainer of `policy`. The reference is a (C,H,W) tensor, or a function of states."""
    from explainers.options import resolve_options

    entry = find(spec)
    cls = entry.load()
    return cls(policy, reference, seed=seed, options=resolve_options(cls, options, entry.name))


def _suggestion(name: str, known: list[str]) -> str:
    return "".join(f"Did you mean {close!r}?" for close in get_close_matches(name, known, n=1))
