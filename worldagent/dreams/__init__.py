"""What a world model has learned, in pictures and in figures."""
