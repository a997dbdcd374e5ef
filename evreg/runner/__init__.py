"""Executing a suite."""
