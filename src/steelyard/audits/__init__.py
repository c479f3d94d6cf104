"""Controlled experiments on a model: one mechanism, and a short recipe for each audit."""
