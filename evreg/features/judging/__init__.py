"""Calibrating judges, labelling outputs and pairwise preferences."""
