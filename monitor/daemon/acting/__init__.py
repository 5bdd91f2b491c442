"""Applies the policy's decisions to the store, and keeps the switches in memory."""
