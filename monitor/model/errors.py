"""Errors that several layers raise, and that the API maps to HTTP statuses."""

from rules.core.errors import InputError


class NotFound(InputError):
    """No switch, constraint, incident or the like has the given name."""


NO_INCIDENT = "no incident has this key; closed incidents are deleted after `retention`"
