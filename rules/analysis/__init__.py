"""Questions that are answered offline: `plan` and `advise`."""
