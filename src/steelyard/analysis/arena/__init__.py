"""Rankings from pairwise votes."""
