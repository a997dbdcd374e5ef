"""One folder for each feature. Features never import each other."""
