"""Further studies of finished results: claims, forecasts, other rankings, selection and dependence."""

COMMANDS = {
    "rerank": (
        "Analyse",
        "steelyard.studies.commands:rerank",
        "Other rankings: by difficulty, item cost, deadline or price.",
    ),
    "winner": ("Analyse", "steelyard.studies.commands:winner", "The honest score of the winner of a search."),
    "cluster": ("Analyse", "steelyard.studies.commands:cluster", "Find dependent prompts, and allow for them."),
    "claims": ("Analyse", "steelyard.studies.commands:claims", "Check a file of statements against the results."),
    "forecast": ("Analyse", "steelyard.studies.commands:forecast", "Project scores over compute, people or a shift."),
}
