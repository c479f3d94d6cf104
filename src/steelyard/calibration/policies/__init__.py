"""Policies: rules that act on a confidence, each with a guarantee. There is one module for each kind."""
