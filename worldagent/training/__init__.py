"""Starting, running, resuming and reopening a run. Start with loop.py."""
