import re


def rename(error: RuntimeError, **names: str) -> None:
    """Puts the legacy names of a function and its arguments into an error's message."""
    error.args = (re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(error)),)
