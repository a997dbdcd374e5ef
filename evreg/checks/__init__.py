"""Scoring one output."""
