"""Try many variants of the work tree, rank them, and keep the best."""
