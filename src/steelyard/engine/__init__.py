"""The call path, and the loops that drive episodes through it."""
