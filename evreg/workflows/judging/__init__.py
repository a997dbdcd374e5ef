"""Putting a rubric to its judge outside a run: calibration, and preferences between two runs."""
