"""Rubrics put to a model, and how far its answers agree with people's."""
