"""The `storage_options` of an SFTP connection."""

from __future__ import annotations

from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from dbt_smartlake.config.base import Config, Names

#: YAML reads a password of digits as a number.
_Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class SftpOptions(Config):
    username: _Text | None = None
    password: _Text | None = Field(default=None, repr=False)
    key_filename: str | None = Field(default=None, repr=False)
    private_key: str | None = Field(default=None, repr=False)
    passphrase: _Text | None = Field(default=None, repr=False)
    host_key: Names = []
    known_hosts: str | None = None
    check_host_key: bool = True
    timeout: float = Field(default=30, gt=0)
    retries: int = Field(default=3, ge=0)

    @model_validator(mode="after")
    def _consistent(self) -> SftpOptions:
        if self.key_filename and self.private_key:
            raise ValueError("key_filename and private_key are both set. Keep one.")
        if not self.check_host_key and (self.host_key or self.known_hosts):
            raise ValueError("check_host_key: false would ignore host_key and known_hosts. Remove it, or them.")
        return self
