"""Stores that earlier versions wrote."""
