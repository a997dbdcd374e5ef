"""Results that other evaluation tools wrote, as suites and outcomes."""
