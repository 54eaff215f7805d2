"""A connection's address apart from its secrets. Spark and drivers repeat a URL in errors and logs, but no property."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_plus

from dbt_smartlake.config.connection import Connection

#: The names under which drivers take a secret, in any letter case.
SECRET_KEY = r"[\w.]*(?:password|pwd|secret|token|accesskey|apikey|private_key_base64)"
_IN_QUERY = re.compile(rf"(?<=[?&])({SECRET_KEY})=([^&]*)&?", re.IGNORECASE)
_IN_LIST = re.compile(rf"(?<=[;:])\s*({SECRET_KEY})=(?:\{{((?:[^}}]|\}}\}})*)\}}|([^;]*));?", re.IGNORECASE)
_IN_PARENTHESES = re.compile(rf"\(({SECRET_KEY})=([^,)]*)\)", re.IGNORECASE)
_AFTER_COMMA = re.compile(rf",\s*({SECRET_KEY})=([^,)]*)", re.IGNORECASE)
_BEFORE_COMMA = re.compile(rf"(?<=[(/])({SECRET_KEY})=([^,)]*),?", re.IGNORECASE)
_BEFORE_HOST = re.compile(r"^(jdbc:[\w:-]+//)([^:/?;@]+):([^?;]*)@")
_ORACLE = re.compile(r'^(jdbc:oracle:\w+:)([^/@]+)/(".*"|[^@]*)(?=@)')


@dataclass(frozen=True)
class Login:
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
