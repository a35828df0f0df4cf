"""This module lets plain chains that differ only in the order of their outputs share their work.

The two questions about a real cause are put to two such chains, in the same state. An explainer
that draws the same masks for both would otherwise send each through the same layers twice.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from xxhash import xxh3_128

from explainers.fast.chains import Chain

MAX_KEPT = 256
"""Only so many batches' outputs are kept, so that memory stays flat in the number of masks."""

_answers: ContextVar[dict[bytes, Tensor] | None] = ContextVar("answers", default=None)


@contextmanager
def sharing_answers() -> Iterator[None]:
    """Keep what `shared` computes until the block ends. Outside such a block, nothing is kept."""
    token = _answers.set({})
    try:
        yield
    finally:
        _answers.reset(token)


def shared(chain: Chain, inputs: Sequence[Tensor], compute: Callable[[], Tensor]) -> Tensor:
    """Return the (B,K) outputs that `compute` gives, which depend only on the chain and `inputs`.

    They are kept in the sorted order of the last layer's rows. Chains that differ only in the order
    of those rows therefore find each other's outputs.
    """
    answers = _answers.get()
    *hidden, last = (stage.layer for stage in chain.stages)
    if answers is None or not isinstance(last, nn.Linear):
        return compute()

    rows = torch.column_stack(_weights_of(last))
    order = torch.tensor(sorted(range(len(rows)), key=lambda row: rows[row].numpy().tobytes()))
    tensors = [*inputs, rows[order]]
    for layer in hidden:
        tensors += _weights_of(layer)

    key = _digest(repr(chain.stages), tensors)
    if key not in answers:
        if len(answers) == MAX_KEPT:
            answers.clear()
        answers[key] = compute()[:, order]
    return answers[key][:, order.argsort()]


def _weights_of(layer: nn.Conv2d | nn.Linear) -> list[Tensor]:
    return [tensor.detach() for tensor in (layer.weight, layer.bias) if tensor is not None]


def _digest(description: str, tensors: list[Tensor]) -> bytes:
    """Return a digest of a text and some tensors. SHA-256 would cost much of the time saved."""
    digest = xxh3_128(description.encode())
    for tensor in tensors:
        digest.update(f"{tensor.shape} {tensor.dtype}".encode())
        as_bytes = tensor.cpu().contiguous().view(-1).view(torch.uint8)
        digest.update(as_bytes.numpy().data)
    return digest.digest()
