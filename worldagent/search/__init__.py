"""Gradient-free search for a small policy on a trained run's latent."""
