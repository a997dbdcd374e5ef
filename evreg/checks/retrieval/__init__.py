"""Checks on what a system retrieved and cited."""
