"""The built-in environments: one recipe in each file."""
