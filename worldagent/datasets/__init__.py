"""Recorded episodes: the files of other tools, and our own."""
