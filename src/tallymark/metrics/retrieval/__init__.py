"""Metrics of queries, each of which ranks its items by score."""
