"""Rank models from pairwise votes, and collect those votes."""

COMMANDS = {
    "arena": ("Analyse", "steelyard.arena.commands:app", "Rank from pairwise votes, and collect them."),
}
