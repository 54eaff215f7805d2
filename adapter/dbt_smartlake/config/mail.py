"""Alerts by e-mail, as jobs.yml sets them up."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, model_validator

from dbt_smartlake.config.base import Config, Names, matching

_ADDRESS = matching(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+", "must be an address such as data-team@example.com.")
PORTS = {"starttls": 587, "tls": 465, "none": 25}


class Smtp(Config):
    host: str = Field(min_length=1)
    """The mail server."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """By default 587 for `starttls`, 465 for `tls` and 25 for `none`."""
    security: Literal["starttls", "tls", "none"] = "starttls"
    """How the connection is encrypted. The server's certificate is always checked."""
    sender: Annotated[str, _ADDRESS]
    """The address that the alerts come from."""
    user: str | None = None
    """The name to log in with."""
    password: str | None = Field(default=None, repr=False)
    """Its password. Write it as `"{{ env_var('DBT_ENV_SECRET_SMTP') }}"`."""

    @model_validator(mode="after")
    def _consistent(self) -> Smtp:
        if (self.user is None) != (self.password is None):
            raise ValueError("set both user and password, or neither.")
        if self.password and self.security == "none":
            raise ValueError("with security: none, the password would travel unencrypted. Use starttls or tls.")
        return self


class Email(Config):
    to: Annotated[Names, _ADDRESS] = Field(min_length=1)
    """The addresses that get a message when a run ends."""
    statuses: list[Literal[10, 20, 30]] = [20]
    """The endings that are reported: 10 is success, 20 error and 30 cancelled."""
