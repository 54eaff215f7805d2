"""The errors users see. A message names the cause and the remedy; the plugin shows it without a traceback."""


class SmartlakeError(Exception):
    """Anything that the user can put right."""


class ConfigError(SmartlakeError):
    """A profile, a source or a model's config is wrong."""


class EngineError(SmartlakeError):
    """Spark cannot be started or reached."""


class SourceUnreachable(SmartlakeError):
    """A server that a source needs does not answer. It may be back in a moment."""


class SparkError(SmartlakeError):
    """Spark refused or failed a statement. `detail` holds the JVM stack, for the log."""

    def __init__(self, message: str, condition: str | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.condition = condition
        self.detail = detail


class CheckpointLost(SparkError):
    """An executor ended, and took checkpointed rows with it. They can be computed again."""


class ValidationFailed(SmartlakeError):
    """A check stopped a load before its commit."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem} Nothing was written.\n{remedy}")


class NoData(Exception):
    """There is nothing to load. The run succeeds with the code NO_DATA, and the table stays as it is."""


class TablePaused(NoData):
    def __init__(self, reason: str) -> None:
        super().__init__(f"paused: {reason}")


class InputIncomplete(NoData):
    """There is input, which cannot be loaded before more of it has come."""
