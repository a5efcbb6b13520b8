"""Metrics of predicted labels, class scores and probabilities."""
