"""The tables that hold each source's input, progress and saved state."""
