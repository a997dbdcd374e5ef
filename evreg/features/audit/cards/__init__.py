"""Model cards, and tracing their numbers."""
