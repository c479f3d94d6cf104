"""How many items, or dollars, it takes to detect a difference."""

COMMANDS = {"plan": ("Analyse", "steelyard.planning.commands:plan", "How many items it takes to detect a difference.")}
