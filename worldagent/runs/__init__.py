"""What a run writes: its folder, checkpoint, metrics and videos."""
