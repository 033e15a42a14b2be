"""What can go wrong in a benchmark that is not a fault of its own."""


class UsageError(Exception):
    """An option or a file that can't be used. The message says what to change."""


class WorkerError(Exception):
    """A contender is missing, refused a workload or died on it."""
