"""The built-in scorers, and how each finds the final answer in a reply."""
