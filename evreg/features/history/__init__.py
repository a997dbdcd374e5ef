"""Recorded runs, listed and explained."""
