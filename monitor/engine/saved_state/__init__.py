"""Changes to a source's saved state before it is loaded: the names of its parts, its feeds and its times."""
