"""Other rankings of the same scores. None is the default: each answers a question of its own."""
