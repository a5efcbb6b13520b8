"""One reader for each file type or in-memory container."""
