"""Results as text for people and tools."""
