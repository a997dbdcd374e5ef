"""Loading what users write, from the work tree or any revision."""
