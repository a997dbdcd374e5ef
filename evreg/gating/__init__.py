"""Verdicts, as pure functions over recorded values."""
