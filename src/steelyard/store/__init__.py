"""The SQLite store of calls, runs and human input."""
