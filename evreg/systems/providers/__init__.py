"""The model APIs that a `chat` system can call."""
