"""A connection's S3 login, written for fsspec, as Hadoop's settings for that bucket. So it is given only once."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from dbt_smartlake.config.profile import Profile

#: Hadoop's name for each of s3fs's options, and of those that it passes to boto as `client_kwargs`.
_NAMES = {
    "key": "access.key",
    "aws_access_key_id": "access.key",
    "secret": "secret.key",
    "aws_secret_access_key": "secret.key",
    "token": "session.token",
    "aws_session_token": "session.token",
    "endpoint_url": "endpoint",
    "region_name": "endpoint.region",
}


def bucket_settings(profile: Profile) -> dict[str, str]:
    logins: dict[str, list[dict[str, str]]] = {}
    for connection in profile.connections.values():
        bucket = re.match(r"s3a://([^/]+)", connection.path_prefix or "")
        if bucket and (login := _login(connection.storage_options)):
            logins.setdefault(bucket[1], []).append(login)
    return {
        f"fs.s3a.bucket.{bucket}.{name}": value
        for bucket, (login, *others) in logins.items()
        # Hadoop has one login for a bucket, and picking one of several would act under another connection's name.
        if all(other == login for other in others)
        for name, value in login.items()
    }


def _login(options: Mapping[str, Any]) -> dict[str, str]:
    nested = options.get("client_kwargs")
    given = {**options, **(nested if isinstance(nested, dict) else {})}
    login = {name: str(given[option]) for option, name in _NAMES.items() if given.get(option)}
    if "endpoint" in login:  # As boto does: few servers but Amazon's have a host name for each bucket.
        login["path.style.access"] = "true"
    return login
