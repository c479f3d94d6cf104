"""Project scores beyond the table: over compute, onto a scale of people, or under a shift of the items."""
