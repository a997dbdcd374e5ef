"""Mistakes and gaps in the definitions."""
