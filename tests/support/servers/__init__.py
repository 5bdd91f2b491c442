"""The outside programs that tests talk to: real ones on loopback, and fakes."""
