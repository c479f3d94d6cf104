"""How many items it takes to detect a difference, and what a benchmark can and cannot show."""

PLUGINS = {"report_sections": {"health": "steelyard.planning.diagnosis.health:diagnose_for_report"}}
COMMANDS = {
    "plan": ("Analyse", "steelyard.planning.commands:plan", "How many items it takes to detect a difference."),
    "diagnose": ("Analyse", "steelyard.planning.commands:diagnose", "What a benchmark can and cannot show."),
}
