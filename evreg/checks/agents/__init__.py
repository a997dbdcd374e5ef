"""Checks on what an agent did with its tools."""
