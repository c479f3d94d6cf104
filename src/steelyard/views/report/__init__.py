"""One page on a set of results, to send to a colleague."""
