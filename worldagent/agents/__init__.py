"""Agents compose the learners into one update. They hold no environment, replay or logger."""
