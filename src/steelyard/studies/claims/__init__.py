"""Check written claims about models against their scores."""
