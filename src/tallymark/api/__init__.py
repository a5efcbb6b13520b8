"""`evaluate`, `interval` and `compare`: thin doors to one accumulator."""
