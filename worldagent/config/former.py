"""Defaults that have changed. A stored run that lacks such a setting had the former value."""

FORMER_DEFAULTS = {
    "encoder.network": "plain",
    "protocol": "published",
    "pixels.zoom": 1.0,
    "model.full_horizon_share": 0.0,
}
