"""`plan`: how many events a verdict takes, found by feeding simulated traffic to the real evidence."""
