"""Audits: controlled experiments that test a model for a weakness."""

COMMANDS = {
    "audit": ("Run", "steelyard.audits.commands:audit", "Test a model for a weakness, against a control."),
}
