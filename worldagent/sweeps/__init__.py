"""Many runs from one command, here or on Slurm."""
