"""Sends the messages in the outbox to their receivers."""
