"""Local web apps: one guarded server, and the pages of the viewer."""
