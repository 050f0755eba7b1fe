"""An encoder that first learns which colours matter, for frames with a busy background."""

import torch
from torch import Tensor, nn

from worldagent.config.schema import EncoderConfig
from worldagent.models.encoder import PixelEncoder

TABLE_BITS = 12
WIDTH = 32


class Palette(nn.Module):
    """From pixels [..., colours] to how much each matters, [...] in (0, 1).

    A small network scores a table of colours, and the many pixels only look theirs up.
    """

    colours: Tensor

    def __init__(self, colours: int) -> None:
        super().__init__()
        self.bits = min(8, TABLE_BITS // colours)
        centres = (torch.arange(2**self.bits) + 0.5) * 2 ** (8 - self.bits)
        table = torch.cartesian_prod(*[centres] * colours).reshape(-1, colours)
        self.register_buffer("colours", table, persistent=False)
        self.layers = nn.Sequential(
            nn.Linear(colours, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, 1),
        )

    def score(self, colours: Tensor) -> Tensor:
        # The two gains let it draw a sharp border around a colour within a few hundred updates.
        logits: Tensor = self.layers(3 * (colours / 128 - 1))[..., 0]
        return (4 * logits.float()).sigmoid()

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.requires_grad:  # Saliency needs a slope, which a table lacks.
            return self.score(pixels)
        levels = (pixels.int() // 2 ** (8 - self.bits)).unbind(-1)
        index = levels[0]
        for level in levels[1:]:
            index = index * 2**self.bits + level
        # Unlike indexing, gather sums its gradient in a fixed order on any number of threads.
        return self.score(self.colours).gather(0, index.flatten().long()).view(index.shape)


class PaletteEncoder(PixelEncoder):
    def __init__(self, shape: tuple[int, ...], config: EncoderConfig, latent_size: int) -> None:
        super().__init__((*shape[:-1], 1), config, latent_size)
        self.palette = Palette(colours=shape[-1])

    def feature_maps(self, obs: Tensor) -> list[Tensor]:
        scores = self.palette(obs)
        return [scores, *super().feature_maps(128 + 255 * scores[..., None])]
