"""The figures of series over time, for charts: samples of the window, and sums by interval."""
