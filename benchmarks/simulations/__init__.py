"""Seeded simulations of false alarms, delays and causes. Some also time the same work."""
