"""Metrics of predicted values and vectors."""
