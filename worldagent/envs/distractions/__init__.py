"""The Distracting Control Suite's distractions (Stone et al., 2021). They change pixels only."""
