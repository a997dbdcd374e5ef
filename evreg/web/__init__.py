"""HTML reports, and the viewer that serves the same pages."""
