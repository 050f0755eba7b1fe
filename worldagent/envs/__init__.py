"""Simulators and wrappers, all with Gymnasium's API."""
