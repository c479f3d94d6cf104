"""Run a promptfoo config as it is."""
