"""Apart from `settings`, so that a command can name it before pydantic is imported."""


class InputError(Exception):
    """Bad input from a user. Its message names the cause, and is shown without a traceback."""
