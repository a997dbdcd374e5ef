"""Checks on refusals, leaks and planted instructions."""
