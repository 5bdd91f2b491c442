"""The threads that read and judge each source, their supervisor, and the status that they report."""
