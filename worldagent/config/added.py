"""Settings that older runs did not store, and whose defaults would change what they learn."""

# Each with the value that gives the behaviour of a run that lacks it.
OLDER_VALUES = {"encoder.reconstruction_weight": 0.0}
