"""Plan how many items an evaluation needs."""
