"""Keeping suites alive: lint, coverage, and cases made from production records."""
