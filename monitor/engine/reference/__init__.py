"""A source's reference sample: read from files or collected from a period, and stored."""
