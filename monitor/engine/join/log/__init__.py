"""The segmented logs that hold ids and events, with their indexes and the cache on disk."""
