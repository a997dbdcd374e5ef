"""Adding cases, and showing them in diffs."""
