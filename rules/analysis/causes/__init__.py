"""The search for the segments of traffic that account for an incident. See docs/acting/causes.md."""
