"""What `guardband demo` runs the real daemon against: a simulated model and local receivers."""
