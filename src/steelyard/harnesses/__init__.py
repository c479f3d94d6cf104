"""Other evaluation tools' result files, recognised by their content. Reading one needs none of those tools."""

PLUGINS = {
    "readers": {"harnesses": "steelyard.harnesses.readers:READERS"},
    "exporters": {"eee": "steelyard.harnesses.every_eval_ever_export:write_every_eval_ever"},
}
