"""Errors that are the user's to fix."""


class UserError(Exception):
    """A problem the user can fix. The message names the cause and the next step."""


class UnusableImage(UserError):
    """One image cannot be used. A run lists it under `cause` and carries on."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause = cause
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}"
