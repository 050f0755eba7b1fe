"""Settings: the schema, its files, its defaults and its older formats. None imports torch."""
