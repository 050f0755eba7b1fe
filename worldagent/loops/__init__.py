"""Loops that drive an agent without knowing its algorithm."""
