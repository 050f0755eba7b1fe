"""Simulators, and what makes any of them look alike to the agent."""
