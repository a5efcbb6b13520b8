"""Running updates: dispatch to an engine, buffering, merging and serialization of states."""
