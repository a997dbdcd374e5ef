"""Git, DVC and signatures."""
