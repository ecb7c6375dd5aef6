"""Exceptions and warnings caused by the input or the environment, as opposed to bugs."""


class InputError(ValueError):
    """Invalid data, options or files. The message names the cause and, if known, the fix."""


class ClusterError(InputError):
    """The cluster is unreachable or was lost. As on Ctrl-C, completed tasks are saved."""


INTERRUPTIONS = (KeyboardInterrupt, ClusterError)


class DataWarning(UserWarning):
    """The warning category of data notes, such as a dropped row or column."""
