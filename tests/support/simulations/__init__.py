"""Seeded and recorded traffic, and what the engine makes of it. Tests and benchmarks share these."""
