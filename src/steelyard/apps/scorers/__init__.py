"""Scorers for what an application does: retrieve documents, call tools, and write free text."""
