"""A connection's S3 options, written for s3fs, as Hadoop's settings. So dbt and Spark act as one, and are told once."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError

#: Hadoop's name for each of s3fs's options, and of those that it passes to boto as `client_kwargs`.
_NAMES = {
    **dict.fromkeys(("key", "username", "aws_access_key_id"), "access.key"),
    **dict.fromkeys(("secret", "password", "aws_secret_access_key"), "secret.key"),
    **dict.fromkeys(("token", "aws_session_token"), "session.token"),
    "endpoint_url": "endpoint",
    "region_name": "endpoint.region",
}
_PROVIDER = "aws.credentials.provider"
_WHO = ("access.key", "secret.key", "session.token", _PROVIDER)
_ANONYMOUS = "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"
_ACLS = "private public-read public-read-write authenticated-read bucket-owner-read bucket-owner-full-control"
_CLASSES = "STANDARD REDUCED_REDUNDANCY STANDARD_IA ONEZONE_IA INTELLIGENT_TIERING GLACIER_IR"
#: For each of `s3_additional_kwargs`: Hadoop's name, and its spelling of the values where that differs.
_OF_REQUESTS: dict[str, tuple[str, dict[str, str] | None]] = {
    "ServerSideEncryption": (
        "encryption.algorithm",
        {"AES256": "AES256", "aws:kms": "SSE-KMS", "aws:kms:dsse": "DSSE-KMS"},
    ),
    "SSEKMSKeyId": ("encryption.key", None),
    "ACL": ("acl.default", {acl: acl.title().replace("-", "") for acl in _ACLS.split()}),
    "StorageClass": ("create.storage.class", {name: name.lower() for name in _CLASSES.split()}),
    "RequestPayer": ("requester.pays.enabled", {"requester": "true"}),
}
_ONLY_DBT = "If only file_transfer uses {}, start its path_prefix with s3:// in place of s3a://."


def scheme_settings(profile: Profile) -> dict[str, str]:
    """Hadoop knows no `s3://`, which is how Unity Catalog names its tables' folders."""
    if not profile.has_s3_scheme:
        return {}
    classes = "org.apache.hadoop.fs.s3a"
    return {"fs.s3.impl": f"{classes}.S3AFileSystem", "fs.AbstractFileSystem.s3.impl": f"{classes}.S3A"}


def bucket_settings(profile: Profile) -> dict[str, str]:
    buckets: dict[str, dict[str, dict[str, str]]] = {}
    for name, connection in profile.connections.items():
        if bucket := profile.spark_bucket(connection.path_prefix or ""):
            settings = buckets.setdefault(bucket, {})[name] = _translated(name, connection.storage_options)
            if connection.storage_options.get("profile") and "access.key" not in settings:
                _check_spark_has_a_login(profile, name, bucket)
    return {
        f"fs.s3a.bucket.{bucket}.{name}": value
        for bucket, by_connection in buckets.items()
        for name, value in _agreed(bucket, by_connection).items()
    }


def _check_spark_has_a_login(profile: Profile, connection: str, bucket: str) -> None:
    """An AWS profile is a file of this user's. Spark would pass over it, and act under its machine's role."""
    login = rf"(spark\.hadoop\.)?fs\.s3a\.(bucket\.{re.escape(bucket)}\.)?(access\.key|{_PROVIDER})"
    if not any(re.fullmatch(login, key) for key in profile.spark_conf):
        raise ConfigError(
            f"The connection {connection} logs in with an AWS profile, which Spark cannot use.\n"
            f"Give it key and secret, or name Spark's login as spark.hadoop.fs.s3a.bucket.{bucket}.{_PROVIDER} in "
            f"spark_conf. {_ONLY_DBT.format('it')}"
        )


def _translated(connection: str, options: Mapping[str, Any]) -> dict[str, str]:
    given = {**options, **_nested(options, "client_kwargs")}
    settings = {name: str(given[option]) for option, name in _NAMES.items() if given.get(option)}
    if "endpoint" in settings:  # As boto does: few servers but Amazon's have a host name for each bucket.
        settings["path.style.access"] = "true"
    if options.get("anon"):
        settings = {name: value for name, value in settings.items() if name not in _WHO} | {_PROVIDER: _ANONYMOUS}
    payer = {"RequestPayer": "requester"} if options.get("requester_pays") else {}
    for key, value in {**_nested(options, "s3_additional_kwargs"), **payer}.items():
        name, spellings = _OF_REQUESTS.get(key, ("", {}))
        if spellings is not None and str(value) not in spellings:
            takes = f"For {key} it takes {', '.join(spellings)}." if name else f"It takes {', '.join(_OF_REQUESTS)}."
            raise ConfigError(
                f"Spark would write without the {key} in the s3_additional_kwargs of connection {connection}.\n"
                f"{takes} {_ONLY_DBT.format('the connection')}"
            )
        settings[name] = spellings[str(value)] if spellings else str(value)
    if "encryption.key" in settings and "encryption.algorithm" not in settings:
        raise ConfigError(f"The connection {connection} has an SSEKMSKeyId. Add ServerSideEncryption: aws:kms to it.")
    return settings


def _nested(options: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    found = options.get(key)
    return found if isinstance(found, Mapping) else {}


def _agreed(bucket: str, connections: Mapping[str, dict[str, str]]) -> dict[str, str]:
    """Hadoop has one login for a bucket, and picking one of several would act under another connection's name."""
    given = {name: settings for name, settings in connections.items() if settings}
    if not given:
        return {}
    (first, settings), *others = given.items()
    for name, other in others:
        if other.get("endpoint") != settings.get("endpoint"):
            raise ConfigError(
                f"The connections {first} and {name} put the bucket {bucket} on different servers, and Spark can "
                f"reach only one.\nGive them the same endpoint_url. {_ONLY_DBT.format('one of them')}"
            )
        if differing := [key for key, (own, _) in _OF_REQUESTS.items() if other.get(own) != settings.get(own)]:
            raise ConfigError(
                f"The connections {first} and {name} differ in {differing[0]}, and Spark has one setting for the "
                f"bucket {bucket}.\nGive them the same. {_ONLY_DBT.format('one of them')}"
            )
    # A connection without options takes another's login, but does not lose the machine's role to `anon`.
    if all(other == settings for _, other in others) and (_PROVIDER not in settings or given == connections):
        return settings
    return {name: value for name, value in settings.items() if name not in _WHO}
