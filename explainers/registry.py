"""Finding explainers: built in, installed through an entry point, or in a file. All load lazily."""

from typing import TYPE_CHECKING, Any

from explainers.errors import ContractError, ExplainerError
from explainers.loading.sources import (
    Entry,
    InModule,
    Source,
    SourceError,
    find_entry,
    with_installed,
)

if TYPE_CHECKING:
    from explainers.base import Explainer

BUILT_IN: list[tuple[str, str, str, str]] = [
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
    ("fastshap", "fastshap:FastShap", "ours", "a network that learns what each pixel adds"),
    ("input-x-gradient", "gradients:InputXGradient", "baseline", "gradient times the change"),
    ("masked-gradients", "masked_gradients:MaskedGradients", "ours", "the same, at masked copies"),
    ("visionmask-paper", "visionmask:PaperVisionMask", "variant", "with the paper's loss weights"),
    ("visionmask-resnet50", "visionmask:ResNetVisionMask", "variant", "the paper's own network"),
    ("lime-stock", "lime:StockLime", "variant", "the package's defaults, as the paper used them"),
    ("fitted", "fitted:Fitted", "variant", "the reference row, made for `prediction`"),
    ("random", "controls:Random", "control", "uniform noise"),
    ("ones", "controls:Ones", "control", "keeps the whole state"),
    ("foreground", "controls:Foreground", "control", "keeps what differs from the reference"),
    ("contrast", "controls:Contrast", "control", "how far a pixel is from the reference"),
]
BY_COST = (
    *("input-x-gradient", "gradient", "gradcam", "deeplift", "random", "ones", "foreground"),
    *("contrast", "occlusion", "masked-gradients", "integrated-gradients", "smoothgrad", "lime"),
    *("greydanus", "sarfa", "kernel-shap", "lime-stock", "fastshap", "visionmask"),
    *("visionmask-paper", "rise", "fitted", "visionmask-resnet50"),
)
"""A run takes the built-ins in this order, which is roughly that of their cost with any fit."""
COSTLY = ("visionmask", "fastshap", "rise", "kernel-shap")
"""These need a fit, or over a tenth of a second for a state. The group `cheap` leaves them out."""


def built_in() -> list[Entry]:
    return [
        Entry(name, InModule(*f"explainers.methods.{target}".split(":")), group, summary)
        for name, target, group, summary in BUILT_IN
    ]


def entries() -> dict[str, Entry]:
    """The built-in and the installed explainers, by name."""
    return with_installed("explainer", built_in())


def find(spec: str | type) -> Entry:
    """The explainer called `spec`, the one at `path/to/file.py:Class`, or a class."""
    return find_entry("explainer", spec, entries())


def load(source: Source) -> "type[Explainer]":
    return _require_explainer(source.load())


def create(
    spec: "str | type[Explainer]", policy: Any, reference: Any, *, seed: int = 0, **options: Any
) -> "Explainer":
    """An explainer of `policy`, from a name, `file.py:Class` or a class.

    `reference` is a function from states to their references, such as `data.reference` from
    `bench.load_states`. A (C,H,W) tensor will do if it is the same for every state.
    """
    from explainers.options import resolve_options

    try:
        cls = _require_explainer(spec) if isinstance(spec, type) else load(find(spec).source)
    except SourceError as error:
        raise ExplainerError(str(error)) from error
    label = spec if isinstance(spec, str) else ""
    return cls(policy, reference, seed=seed, options=resolve_options(cls, options, label))


def _require_explainer(cls: Any) -> "type[Explainer]":
    from explainers.base import Explainer

    if not (isinstance(cls, type) and issubclass(cls, Explainer)):
        raise ContractError(f"{cls.__name__} must be a subclass of explainers.Explainer.")
    return cls
