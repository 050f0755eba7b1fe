"""A loss by which the model's predictions must be told apart, and not only be close."""

import torch
from torch import Tensor

TEMPERATURE = 0.1  # For normalised latents, the logits are cosines divided by this.


def contrastive_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """InfoNCE: each true trajectory must pick its own from the predicted ones, both [T, B, Z].

    One more to pick from is its own with two neighbouring steps swapped, after HKSL.
    """
    length, count, _ = predicted.shape
    ours, theirs = (each.transpose(0, 1).flatten(1) for each in (predicted, true))
    products = (theirs @ ours.T).float() / ours.shape[1]
    errors = theirs.square().mean(1, keepdim=True) - 2 * products + ours.square().mean(1)
    if length > 1:
        time = torch.arange(length, device=true.device)[:, None]
        place = torch.randint(length - 1, [count], device=true.device)
        order = time + (time == place).long() - (time == place + 1).long()
        swapped = predicted.gather(0, order[..., None].expand_as(predicted))
        errors = torch.column_stack([errors, (swapped - true).square().mean((0, 2))])
    return -(errors / (-2 * TEMPERATURE)).log_softmax(1).diagonal().mean()
