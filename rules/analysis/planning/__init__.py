"""How many events a verdict takes. Made-up traffic is put to the real evidence, not to a formula."""
