"""The `confidence` command: its figures, its curves and its result."""
