"""The built-in audits. Each is a function from a lineup and its own options to an `Audit`."""
