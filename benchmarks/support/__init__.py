"""What the benchmarks share: their workloads, their timers and their table of figures."""
