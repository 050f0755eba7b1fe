"""One-sided SOAP, after Vyas et al. (2024): Adam, with each matrix's gradient rotated first.

A layer's inputs are correlated, so a few directions hold most of its gradient. Adam scales each
number on its own, which evens the directions out only in the eigenbasis of their covariance.
"""

import torch
from torch import Tensor, nn

MEAN_RATE, SQUARE_RATE, COVARIANCE_RATE = 0.1, 0.01, 0.1
# The rate rises over these updates, which also covers the bias of moments that start at zero.
WARM_UP = 100
WEIGHT_DECAY = 0.1  # of rotated matrices, times the learning rate
# Adam bounds a step, but would remember a wild gradient's square for hundreds of updates.
MAX_GRADIENT_NORM = 10.0
# A rotation's cost grows with its side, and would soon pass that of the layer.
MAX_SIDE = 256
# A wider layer reads maps, whose places all hold the same channels: one small basis suits them all.
GROUP = 64
# In updates. A basis goes stale slowly, and an eigendecomposition costs twenty rotations.
MEASURE_EVERY, ROTATE_EVERY = 4, 40


class Optimiser(nn.Module):
    """Of one network, and plain Adam unless it may `rotate`. A step can be compiled."""

    # Each holds all the weights' values in a row, a matrix's in its basis.
    gradient: Tensor
    mean: Tensor
    square: Tensor

    def __init__(self, network: nn.Module, *, rotate: bool) -> None:
        super().__init__()
        paths = [name for name, each in network.named_parameters() if each.requires_grad]
        self._places = [
            (network.get_submodule(owner), name)
            for owner, _, name in (path.rpartition(".") for path in paths)
        ]
        weights = self.weights()
        self._sizes = [each.numel() for each in weights]
        self.bases = nn.ModuleDict(
            {
                str(index): Basis(each)
                for index, each in enumerate(weights)
                if rotate and each.ndim > 1 and min(each.flatten(1).shape) <= MAX_SIDE
            }
        )
        for name in ("gradient", "mean", "square"):
            self.register_buffer(name, torch.zeros(sum(self._sizes)), persistent=name != "gradient")

    def weights(self) -> list[Tensor]:
        """Looked up each time, since a trace puts its own tensors in their place."""
        return [getattr(owner, name) for owner, name in self._places]

    def _basis(self, index: int) -> Basis | None:
        return self.bases._modules.get(str(index))  # type: ignore[return-value]

    @torch.no_grad()
    def step(self, gradients: list[Tensor], rate: Tensor) -> Tensor:
        """Gives the gradient's norm, as it was before it was bounded."""
        gradient = torch.cat(
            [
                (basis.enter(each) if (basis := self._basis(index)) else each).flatten()
                for index, each in enumerate(gradients)
            ]
        )
        norm = gradient.norm()
        self.gradient.copy_(gradient.mul_((MAX_GRADIENT_NORM / norm).clamp(max=1)))
        self.mean.lerp_(gradient, MEAN_RATE)
        self.square.lerp_(gradient.square_(), SQUARE_RATE)
        changes = (self.mean * rate).div_(self.square.sqrt().add_(1e-8))
        kept = 1 - rate * WEIGHT_DECAY
        for index, (weight, change) in enumerate(
            zip(self.weights(), changes.split(self._sizes), strict=True)
        ):
            if basis := self._basis(index):
                weight.mul_(kept)
                change = basis.leave(change)
            weight.sub_(change.view_as(weight))
        return norm

    def adapt(self, updates: int) -> None:
        """Between updates, now and then: note the latest gradient, and turn the bases to it."""
        is_early = updates < ROTATE_EVERY
        if updates % MEASURE_EVERY and not is_early:
            return
        values = (each.split(self._sizes) for each in (self.gradient, self.mean, self.square))
        for index, (gradient, mean, square) in enumerate(zip(*values, strict=True)):
            if basis := self._basis(index):
                basis.measure(gradient)
                if updates % (2 * MEASURE_EVERY if is_early else ROTATE_EVERY) == 0:
                    basis.turn(mean, square)


class Basis(nn.Module):
    """Of a matrix's inputs or, where those are too many, of a group of them or of its outputs."""

    vectors: Tensor  # as columns
    covariance: Tensor  # of the gradient, in this basis

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        outputs, inputs = weight.flatten(1).shape
        if weight.ndim == 2 and inputs > MAX_SIDE and inputs % GROUP == 0:
            outputs, inputs = weight.numel() // GROUP, GROUP
        self.shape = outputs, inputs
        self.of_inputs = inputs <= MAX_SIDE
        side = inputs if self.of_inputs else outputs
        self.register_buffer("vectors", torch.eye(side))
        self.register_buffer("covariance", torch.zeros(side, side))

    def enter(self, values: Tensor) -> Tensor:
        return self._times(values, self.vectors)

    def leave(self, values: Tensor) -> Tensor:
        return self._times(values, self.vectors.T)

    def _times(self, values: Tensor, rotation: Tensor) -> Tensor:
        matrix = values.reshape(self.shape)
        return (matrix @ rotation if self.of_inputs else rotation.T @ matrix).float()

    def measure(self, gradient: Tensor) -> None:
        rows = gradient.view(self.shape) if self.of_inputs else gradient.view(self.shape).T
        self.covariance.addmm_(rows.T, rows, beta=1 - COVARIANCE_RATE, alpha=COVARIANCE_RATE)

    def turn(self, mean: Tensor, square: Tensor) -> None:
        """To the covariance's eigenvectors, taking Adam's moments along."""
        variances, rotation = (each.float() for each in torch.linalg.eigh(self.covariance.double()))
        self.vectors.copy_(self.vectors @ rotation)
        self.covariance.copy_(variances.diag())
        mean.copy_(self._times(mean, rotation).flatten())
        square.copy_(self._times(square, rotation.square()).flatten())
