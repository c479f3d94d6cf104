"""What a benchmark can and cannot show."""
