"""Mergeable statistics. A metric is one of these and a formula over it."""
