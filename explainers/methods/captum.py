"""The methods that run on Captum share its citation, its import and its seeding."""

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
    """Return the BibTeX of a method's own paper, followed by Captum's."""
    return f"{paper}\n\n{CAPTUM}"


def captum_attr() -> Any:
    """Import `captum.attr`, which is slow to load and is not needed to read cached maps."""
    return import_module("captum.attr")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's global CPU generator, from which Captum draws, and restore it afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
