"""Learning and acting. An agent holds no environment, replay or logger. Start with update.py."""
