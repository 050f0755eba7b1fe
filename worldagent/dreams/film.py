"""The truth beside the dream, frame by frame."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from worldagent.dreams.decoder import Decoder
from worldagent.dreams.episodes import Episode
from worldagent.dreams.rollouts import Rollouts
from worldagent.loops.evaluate import MAX_VIDEO_FRAMES

PANEL = 256
CAPTION = 48


def film(episode: Episode, rollouts: Rollouts, decoder: Decoder) -> list[np.ndarray]:
    """Each dream runs its full length open loop; the next starts again from the truth.

    The middle panel decodes the true latent, to tell the decoder's faults from the model's.
    """
    horizon = len(rollouts.latent)
    frames = []
    for index in range(0, min(len(rollouts.start), MAX_VIDEO_FRAMES), horizon):
        start = int(rollouts.start[index])
        decoded = decoder.draw(episode.latent[start + 1 : start + horizon + 1])
        dreamt = decoder.draw(rollouts.latent[:, index])
        for ahead in range(horizon):
            true_reward, reward = episode.reward[start + ahead], rollouts.reward[ahead, index]
            panels = {
                f"Truth\nreward {true_reward:.2f}": episode.picture[start + ahead + 1],
                "True latent, decoded": decoded[ahead],
                f"Dream, {ahead + 1} of {horizon} steps open loop\nreward {reward:.2f}": dreamt[
                    ahead
                ],
            }
            frames.append(_side_by_side(panels))
    return frames


def _side_by_side(panels: dict[str, Tensor]) -> np.ndarray:
    canvas = Image.new("RGB", (PANEL * len(panels), PANEL + CAPTION))
    font = ImageFont.load_default(15)
    for column, (caption, pixels) in enumerate(panels.items()):
        picture = Image.fromarray(pixels.squeeze(-1).contiguous().numpy())
        canvas.paste(picture.resize((PANEL - 2, PANEL)), (column * PANEL + 1, CAPTION))
        ImageDraw.Draw(canvas).text((column * PANEL + 8, 5), caption, font=font)
    return np.asarray(canvas)
