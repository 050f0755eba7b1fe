"""What is done with finished runs, or with many."""
