"""Helpers that several framework adapters share. None imports a framework."""
