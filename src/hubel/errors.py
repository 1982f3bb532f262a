"""Errors that a user can act on. The command prints their message without a traceback."""


class HubelError(Exception):
    """The base class of every error that Hubel raises deliberately."""


class UsageError(HubelError, ValueError):
    """An argument, option or recipe field is invalid."""


class DataError(HubelError):
    """The dataset cannot be used as it is."""


class NoLabelsError(DataError):
    """The source contains inputs, but no labels."""


class UnreadableError(DataError):
    """The input called `name` cannot be read or decoded, because of `reason`."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class ModelError(HubelError):
    """A model or its weights cannot be found, loaded or saved."""


class TrainingError(HubelError):
    """Training cannot continue."""


class DivergenceError(TrainingError):
    """The training loss became NaN or infinite."""


def summarize_error(error: BaseException) -> str:
    """Return the first line of another library's error, to quote in a message."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
