"""The error for bad input. It has its own module so that commands can catch it without importing pydantic."""


class InputError(Exception):
    """Bad input from a user. Its message names the cause, and is shown without a traceback."""
