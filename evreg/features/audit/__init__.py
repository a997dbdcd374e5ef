"""Checking records, and tracing numbers back to them."""
