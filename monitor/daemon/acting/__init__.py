"""Carries out the policy's decisions and people's acts against the store."""
