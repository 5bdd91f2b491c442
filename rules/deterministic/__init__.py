"""What the kinds without confidence bounds share: sums over a window, and readings in order."""
