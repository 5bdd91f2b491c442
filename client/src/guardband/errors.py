"""The errors that this package raises."""


class Error(Exception):
    """The base of all others. Its message names the cause, and holds no secret."""


class _RequestFailed(Error):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or None if there was no answer."""


class Unreachable(_RequestFailed):
    """The daemon gave no answer, or said that it is busy or failing. A retry may succeed."""


class Refused(_RequestFailed):
    """The daemon refused the request, and will do so again unless something changes."""
