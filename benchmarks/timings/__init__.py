"""Time, memory and disk, through the interfaces that users call."""
