"""Formats of other tools, whose columns have fixed roles."""
