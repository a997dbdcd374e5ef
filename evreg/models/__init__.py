"""Shared types."""
