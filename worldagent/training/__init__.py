"""Starting and resuming runs."""
