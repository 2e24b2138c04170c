"""The error for what the user can fix."""


class AppInputError(Exception):
    """A run config or a data file that a bundled app cannot use. The message names the fix."""
