"""Controlled experiments on a model: one mechanism, and a short recipe for each audit."""

COMMANDS = {
    "audit": ("Run", "steelyard.audits.commands:audit", "Test a model for a weakness, against a control."),
}
