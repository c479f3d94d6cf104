"""Run models and heavy scorers on a Dask cluster, for `--workers` and `--scheduler`."""

PLUGINS = {"executors": {"dask": "steelyard.workers.executor:DaskExecutor"}}
