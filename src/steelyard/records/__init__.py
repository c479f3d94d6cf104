"""The shared vocabulary: tables, items, messages, episodes, results and errors."""
