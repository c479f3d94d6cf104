"""Results drawn for a terminal, a page or a browser."""
