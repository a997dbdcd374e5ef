"""Starter files for a project."""
