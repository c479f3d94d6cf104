"""The built-in audits. Each is a function that takes a lineup and its own options, and returns an `Audit`."""
