"""Defaults that have changed. A stored run that lacks such a setting had the former value."""

from worldagent.config.resolve import discount_by_repeat
from worldagent.config.schema import Config

FORMER_DEFAULTS = {
    "encoder.network": "plain",
    "encoder.whole_frame": False,
    "protocol": "published",
    "pixels.zoom": 1.0,
    "model.full_horizon_share": 0.0,
}


def former_protocol(stored: Config) -> dict[str, float]:
    """What the protocol gave a run of 0.1.0, which `whole_frame` tells from later ones."""
    if stored.encoder.whole_frame or not stored.domain:
        return {}
    tuned = stored.protocol == "tuned"
    zoomed = tuned and stored.domain in ("finger", "reacher", "walker")
    zoom = {"pixels.zoom": 1.3 if zoomed or stored.encoder.network == "palette" else 1.0}
    return zoom if tuned else zoom | {"sac.discount": discount_by_repeat(stored.action_repeat or 1)}
