"""What passes between a run's process and its learner process."""

import mmap
import os
import pickle
import socket
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from worldagent.models.networks import Networks
from worldagent.types import Batch

ALIGNMENT = 64


class Exchange:
    """Messages go over a socket. The batch and the weights lie in a file that both sides map.

    The sides take turns, so neither needs a lock.
    """

    def __init__(self, link: socket.socket, file: int, networks: Networks, example: Batch) -> None:
        self._stream = link.makefile("rwb")
        link.close()  # The stream keeps it open.
        self._weights = list(networks.as_module().state_dict().values())
        parts, structure = pytree.tree_flatten(example)
        shared = _map_like([*parts, *self._weights], file)
        self._batch_parts, self._shared_weights = shared[: len(parts)], shared[len(parts) :]
        self.batch: Batch = pytree.tree_unflatten(self._batch_parts, structure)

    def send(self, message: Any) -> None:
        pickle.dump(message, self._stream, pickle.HIGHEST_PROTOCOL)
        self._stream.flush()

    def receive(self) -> Any:
        return pickle.load(self._stream)

    def put_batch(self, batch: Batch) -> None:
        torch._foreach_copy_(self._batch_parts, pytree.tree_leaves(batch))

    def put_weights(self) -> None:
        torch._foreach_copy_(self._shared_weights, self._weights)

    def take_weights(self) -> None:
        torch._foreach_copy_(self._weights, self._shared_weights)

    def close(self) -> None:
        self._stream.close()


def _map_like(tensors: list[Tensor], file: int) -> list[Tensor]:
    spans = [(each.nbytes // ALIGNMENT + 1) * ALIGNMENT for each in tensors]
    os.ftruncate(file, sum(spans))
    memory, offset, shared = mmap.mmap(file, sum(spans)), 0, []
    for like, span in zip(tensors, spans, strict=True):
        if like.numel():
            flat = torch.frombuffer(memory, dtype=like.dtype, count=like.numel(), offset=offset)
            like = flat.view(like.shape).detach()
        shared.append(like)
        offset += span
    return shared
