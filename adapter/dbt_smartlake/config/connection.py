"""A named way to a file system, a database or Kafka. Secrets live only here."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import unquote, unquote_plus

from pydantic import Field, field_validator, model_validator

from dbt_smartlake.config.acl import Acl
from dbt_smartlake.config.base import Config, Names, Settings, matching

_JDBC_URL = matching(r"jdbc:[\w-]+:.+", "must be a JDBC URL, such as jdbc:postgresql://host:5432/database.")
_BROKERS = matching(r"[^\s/@]+:\d+(\s*,\s*[^\s/@]+:\d+)*", "must be host:port, or a list of those.")
_REGISTRY = matching(r"https?://.+", "must be a URL that starts with https:// or http://.")
#: With other values, a load would miss messages, or read some that never counted.
_SET_BY_US = ("bootstrap.servers", "isolation.level", "enable.auto.commit", "auto.offset.reset")
#: The names under which drivers take a secret, in any letter case.
SECRET_KEY = r"[\w.]*(?:password|pwd|secret|token|accesskey|apikey|private_key_base64)"
_IN_QUERY = re.compile(rf"(?<=[?&])({SECRET_KEY})=([^&]*)&?", re.IGNORECASE)
_IN_LIST = re.compile(rf"(?<=[;:])\s*({SECRET_KEY})=(?:\{{((?:[^}}]|\}}\}})*)\}}|([^;]*));?", re.IGNORECASE)
_IN_PARENTHESES = re.compile(rf"\(({SECRET_KEY})=([^,)]*)\)", re.IGNORECASE)
_AFTER_COMMA = re.compile(rf",\s*({SECRET_KEY})=([^,)]*)", re.IGNORECASE)
_BEFORE_COMMA = re.compile(rf"(?<=[(/])({SECRET_KEY})=([^,)]*),?", re.IGNORECASE)
_BEFORE_HOST = re.compile(r"^(jdbc:[\w:-]+//)([^:/?;@]+):([^?;]*)@")
_ORACLE = re.compile(r'^(jdbc:oracle:\w+:)([^/@]+)/(".*"|[^@]*)(?=@)')


class Connection(Config):
    path_prefix: str | None = Field(default=None, min_length=1)
    """The folder or URI from which the relative paths of this connection's models and sources start."""
    acl: Acl | None = None
    """The permissions of its tables, unless a model sets its own."""
    storage_options: dict[str, Any] = Field(default={}, repr=False)
    """The login and other options of the file system's fsspec driver. Spark gets an S3 login from them too."""
    jdbc_url: Annotated[str, _JDBC_URL] | None = Field(default=None, repr=False)
    """The address of a database, such as `jdbc:postgresql://host:5432/erp`."""
    user: str | None = Field(default=None, repr=False)
    """The database user."""
    password: str | None = Field(default=None, repr=False)
    """The database user's password."""
    kafka_brokers: Annotated[Names, _BROKERS] = []
    """The addresses of a Kafka cluster, such as `localhost:9092`."""
    options: Settings = Field(default={}, repr=False)
    """Settings of Kafka's client, such as `security.protocol` and `sasl.jaas.config`."""
    schema_registry: Annotated[str, _REGISTRY] | None = Field(default=None, repr=False)
    """The URL of the registry that has the schemas of Avro messages. It may hold `user:password@`."""

    @property
    def kafka_secrets(self) -> list[str]:
        own = [value for key, value in self.options.items() if re.search(r"password|secret|jaas|\.key$", key)]
        return [*filter(None, own), *re.findall(r"""(?i)(?:password|secret)\s*=\s*["']?([^"';]+)""", ";".join(own))]

    @field_validator("options")
    @classmethod
    def _are_the_clients(cls, options: dict[str, str]) -> dict[str, str]:
        options = {key.removeprefix("kafka."): value for key, value in options.items()}  # As Spark spells them.
        if taken := [key for key in options if key in _SET_BY_US]:
            raise ValueError(
                f"{taken[0]} cannot be set, since kafka_brokers and the stored offsets decide what is read."
            )
        return options

    @field_validator("user", "password", mode="before")
    @classmethod
    def _is_text(cls, value: object) -> object:
        if not isinstance(value, str | None):  # YAML has read 007 as 7 by now.
            raise ValueError("must be text. Put it in quotes.")
        return value

    @model_validator(mode="after")
    def _logs_in_to_a_database(self) -> Connection:
        if self.jdbc_url is None and (self.user or self.password):
            raise ValueError("user and password go with jdbc_url. A file system's login goes under storage_options.")
        if not self.kafka_brokers and (self.options or self.schema_registry):
            raise ValueError("options and schema_registry go with kafka_brokers. A file system takes storage_options.")
        return self


@dataclass(frozen=True)
class Login:
    """An address apart from its secrets. Spark and drivers repeat a URL in errors and logs, but no property."""

    url: str
    properties: dict[str, str] = field(repr=False)

    @property
    def product(self) -> str:
        return self.url.split(":")[1].lower()

    @property
    def secrets(self) -> list[str]:
        return [value for key, value in self.properties.items() if value and key != "user"]

    def scrubbed(self, text: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "*****")
        return text


def login_of(connection: Connection) -> Login:
    url, properties = connection.jdbc_url or "", {}

    def lift(key: str, value: str) -> str:
        properties["password" if key.lower() == "password" else key] = value
        return ""

    if found := _BEFORE_HOST.match(url) or _ORACLE.match(url):
        properties |= {"user": unquote(found[2]), "password": unquote(found[3])}
        url = found[1] + url[found.end() :]
    url = _IN_QUERY.sub(lambda each: lift(each[1], unquote_plus(each[2])), url).rstrip("?&")
    url = _IN_LIST.sub(lambda each: lift(each[1], each[2].replace("}}", "}") if each[2] else each[3] or ""), url)
    for pattern in (_IN_PARENTHESES, _AFTER_COMMA, _BEFORE_COMMA):
        url = pattern.sub(lambda each: lift(each[1], each[2]), url)
    own = {"user": connection.user, "password": connection.password}
    return Login(url, properties | {key: value for key, value in own.items() if value is not None})
