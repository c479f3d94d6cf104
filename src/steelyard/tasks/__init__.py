"""Task files, prompts and scorers."""
