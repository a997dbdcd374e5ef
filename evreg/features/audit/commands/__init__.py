"""This feature's commands, one to a module."""
