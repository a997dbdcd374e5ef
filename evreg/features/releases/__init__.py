"""What is in production, since when, and on what evidence."""
