"""This module lets a chain's answer to a batch of masks serve whoever asks the same again.

Greydanus and SARFA ask the very same probes. The two questions about a real cause are put to
chains that differ from the agent only in the order of their outputs, in one of the test states.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import numpy as np
from torch import Tensor
from xxhash import xxh3_128

from explainers.fast.chains import Chain


class Answers(Protocol):
    """This keeps outputs under a digest of their question, and may forget any. A dict will do."""

    def get(self, question: str, /) -> Tensor | None: ...

    def __setitem__(self, question: str, outputs: Tensor, /) -> None: ...


_answers: ContextVar[Answers | None] = ContextVar("answers", default=None)


@contextmanager
def sharing_answers(answers: Answers | None) -> Iterator[None]:
    """Have `shared` use and add to some answers. Outside such a block, nothing is kept."""
    token = _answers.set(answers)
    try:
        yield
    finally:
        _answers.reset(token)


def shared(chain: Chain, inputs: Sequence[Tensor], compute: Callable[[], Tensor]) -> Tensor:
    """Return the outputs that `compute` gives, which depend only on the chain and `inputs`."""
    answers = _answers.get()
    if answers is None:
        return compute()
    weights = [tensor for stage in chain.stages for tensor in stage.layer.parameters()]
    question = _digest(repr(chain.stages), [*inputs, *weights])
    outputs = answers.get(question)
    if outputs is None:
        outputs = compute()
        answers[question] = outputs
    return outputs


def _digest(description: str, tensors: list[Tensor]) -> str:
    """Return a digest of a text and some tensors. SHA-256 would cost much of the time saved."""
    digest = xxh3_128(description.encode())
    for tensor in tensors:
        digest.update(f"{tensor.shape} {tensor.stride()} {tensor.dtype}".encode())
        digest.update(np.ravel(tensor.detach().cpu().numpy(), "K").view(np.uint8).data)
    return digest.hexdigest()
