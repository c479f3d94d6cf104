"""Run lm-evaluation-harness's tasks. The installed library builds the requests and scores the replies."""

PLUGINS = {
    "task_families": {"lm-eval": "steelyard.lm_eval_tasks.family:load"},
    "task_lists": {"lm-eval": "steelyard.lm_eval_tasks.index:search"},
    "combiners": {"lm-eval": "steelyard.lm_eval_tasks.aggregation:OwnAggregation"},
}
