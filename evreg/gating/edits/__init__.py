"""Classifying edits to definitions, as pure functions."""
