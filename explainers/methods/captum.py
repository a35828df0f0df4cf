"""What the methods that run on Captum share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch

CAPTUM = """@misc{kokhlikyan2020captum,
  title={Captum: A unified and generic model interpretability library for {PyTorch}},
  author={Kokhlikyan, Narine and others},
  year={2020}, eprint={2009.07896}, archivePrefix={arXiv}}"""


def with_captum(paper: str) -> str:
    """The BibTeX of a method's own paper, then Captum's."""
    return f"{paper}\n\n{CAPTUM}"


def attr() -> Any:
    """`captum.attr`, which is slow to import and is not needed to read cached maps."""
    return import_module("captum.attr")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Captum draws from torch's global generator. This seeds the CPU's, and restores it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
