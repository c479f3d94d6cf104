"""One page on a set of results, and the diagnosis of a benchmark that is part of it."""

PLUGINS = {"pages": {"summary": "steelyard.reports.page:PAGE"}}
COMMANDS = {
    "diagnose": ("Analyse", "steelyard.reports.commands:diagnose", "What a benchmark can and cannot show."),
    "report": ("Share", "steelyard.reports.commands:report", "Write one HTML page to send to a colleague."),
}
