"""What a suite can detect."""
