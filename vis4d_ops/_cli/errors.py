"""The errors that the command reports as a message, without a traceback."""


class UsageError(Exception):
    """An option or a file can't be used. The message says what to change."""


class WorkerError(Exception):
    """One of the benchmark's contenders is missing, refused a workload or crashed on it."""
