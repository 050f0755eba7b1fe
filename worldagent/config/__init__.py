"""Settings: the schema, its files and its schedules. Nothing here imports torch."""
