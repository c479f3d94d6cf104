"""Agents: a tool loop, seeded environments, a sandbox, simulated users, strategies and teams."""
