"""The generated suites. Each module has its knobs, `draw`, `show` and a `SUITE`."""
