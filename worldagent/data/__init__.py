"""Experience: replay in memory and on disk."""
