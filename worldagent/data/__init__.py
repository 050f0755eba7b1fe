"""Experience: replay in memory and on disk, and recorded episodes."""
