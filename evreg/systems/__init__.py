"""Calling a function, command, server or model."""
