"""Production traces as a source of replies, and of new cases."""
