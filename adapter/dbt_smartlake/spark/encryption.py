"""Logins travel to Spark with each session and statement. They leave this machine only encrypted."""

from __future__ import annotations

import ipaddress
import re

from dbt_smartlake.config.connection import login_of
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.installation import import_client
from dbt_smartlake.engine.settings import SECRET, is_single_machine, is_static, master
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.spark._compat import channel_of

_ENCRYPTED_RPC = ("spark.network.crypto.enabled", "spark.ssl.rpc.enabled")
_SECRET_OPTION = re.compile(f"{SECRET.pattern}|_key|connection_string", re.IGNORECASE)


def check_logins_travel_safely(profile: Profile) -> None:
    """Judges by the profile alone: no name is resolved. A target that turns encryption off in so many words may."""
    if not profile.remote and is_single_machine(profile):
        return
    if not (logins := ", ".join(_logins(profile))):
        return
    if profile.remote:
        import_client()
        try:
            host, secure, use_ssl = channel_of(profile.remote)
        except ValueError:  # Its message would repeat the URL, with its token.
            raise ConfigError("remote is no Spark Connect URL. Check its port, and its parameters.") from None
        if not (secure or _is_loopback(host) or use_ssl.lower() == "false"):
            raise ConfigError(
                f"The login of {logins} would go to {host} unencrypted. Nothing was sent.\n"
                "Put TLS in front of the server, and end remote with /;use_ssl=true. If the network itself encrypts, "
                "as a VPN or a service mesh does, end it with /;use_ssl=false."
            )
    elif not (profile.spark_conf.keys() & _ENCRYPTED_RPC or _is_on_this_machine(master(profile))):
        raise ConfigError(
            f"The login of {logins} would go to the executors of {master(profile)} unencrypted. Nothing was sent.\n"
            f"Set spark.authenticate and {_ENCRYPTED_RPC[0]} to true in spark_conf, as on the cluster. If the network "
            f"itself encrypts, as a VPN or a service mesh does, set {_ENCRYPTED_RPC[0]} to false."
        )


def _logins(profile: Profile) -> list[str]:
    """Spark never gets an SFTP login. Any other file system's goes with a `file_transform`, if not with the session."""
    found = [
        f"connection {name}"
        for name, each in profile.connections.items()
        if login_of(each).secrets
        or each.kafka_secrets
        or (not (each.path_prefix or "").lower().startswith("sftp:") and _holds_a_secret(each.storage_options))
    ]
    found += [f"catalog {name}" for name, each in profile.catalogs.items() if each.token]
    return found + [key for key in profile.spark_conf if SECRET.search(key) and not is_static(key)]


def _holds_a_secret(options: object) -> bool:
    return isinstance(options, dict) and any(
        value and (_SECRET_OPTION.search(str(key)) or _holds_a_secret(value)) for key, value in options.items()
    )


def _is_on_this_machine(url: str) -> bool:
    hosts = [address.rpartition(":")[0] for address in url.removeprefix("spark://").split(",")]
    return url.startswith("local") or all(map(_is_loopback, hosts))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
