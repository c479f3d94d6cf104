"""Work on several machines: a Dask cluster for `--workers` and `--scheduler`, and stores that were made apart."""

PLUGINS = {"executors": {"dask": "steelyard.workers.executor:DaskExecutor"}}
COMMANDS = {"merge": ("Share", "steelyard.workers.commands:merge", "Join stores that were made apart.")}
