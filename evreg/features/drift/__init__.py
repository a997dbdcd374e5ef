"""Change under a still repository."""
