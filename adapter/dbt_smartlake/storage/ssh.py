"""Logging in to an SFTP server."""

from __future__ import annotations

import getpass
import io
import logging
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.config.sftp import SftpOptions
from dbt_smartlake.errors import ConfigError

# Otherwise its thread prints a traceback for each dropped connection.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
#: The algorithms that are not named as their key's type is.
_SIGNED_WITH = {"rsa-sha2-512": "ssh-rsa", "rsa-sha2-256": "ssh-rsa"}


class SshLogin:
    def __init__(self, profile: Profile, host: str, port: int, username: str | None, options: SftpOptions) -> None:
        self._host, self._port, self._options = host, port, options
        self._username = options.username or username or getpass.getuser()
        #: As known_hosts spells it.
        self._name = host if port == 22 else f"[{host}]:{port}"
        self._key = _private_key(profile, options)
        self._trusted = self._host_keys(profile) if options.check_host_key else []

    def connect(self) -> paramiko.SSHClient:
        """Raises `ConfigError` for what trying again cannot cure."""
        options, client = self._options, paramiko.SSHClient()
        # Not as the client's host keys, of which paramiko keeps one for each type.
        policy = _OneOf(self._trusted) if options.check_host_key else paramiko.AutoAddPolicy()
        client.set_missing_host_key_policy(policy)
        as_ssh_would = self._key is None and options.password is None
        line = socket.create_connection((self._host, self._port), options.timeout)
        try:
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.connect(
                self._host,
                self._port,
                self._username,
                options.password,
                self._key,
                sock=line,
                allow_agent=as_ssh_would,
                look_for_keys=as_ssh_would,
                passphrase=options.passphrase,
                timeout=options.timeout,
                banner_timeout=options.timeout,
                auth_timeout=options.timeout,
                channel_timeout=options.timeout,
                transport_factory=self._transport,
            )
        except BaseException as error:
            transport = client.get_transport()
            answered = bool(transport and transport.is_active())
            client.close()
            line.close()
            raise self._refusal(error, answered) or error from None
        return client

    def _transport(self, *arguments: Any, **options: Any) -> paramiko.Transport:
        """A server may have keys of several types, and shows the first that we ask for."""
        transport, trusted = paramiko.Transport(*arguments, **options), {key.get_name() for key in self._trusted}
        offer = transport.get_security_options()
        offer.key_types = sorted(offer.key_types, key=lambda kind: _SIGNED_WITH.get(kind, kind) not in trusted)
        return transport

    def _refusal(self, error: BaseException, answered: bool) -> ConfigError | None:
        denied = isinstance(error, paramiko.AuthenticationException) and answered and "timeout" not in str(error)
        if denied or "No authentication methods" in str(error):
            return ConfigError(
                f"{self._name} refused the login of {self._username}. Check username, and password, key_filename or "
                "private_key, in the connection's storage_options."
            )
        return None

    def _host_keys(self, profile: Profile) -> list[paramiko.PKey]:
        options = self._options
        entries = [_entry(f"host {' '.join(text.split()[:2])}") for text in options.host_key]
        if None in entries:
            raise ConfigError("host_key must be a key's type and its text, such as ssh-ed25519 AAAAC3Nz….")
        keys = [entry.key for entry in entries if entry]
        if options.known_hosts:
            lines = _text(profile.in_data_root(options.known_hosts), "known_hosts").splitlines()
        else:
            default = Path("~/.ssh/known_hosts").expanduser()
            lines = _text(default, "known_hosts").splitlines() if not keys and default.exists() else []
        # paramiko's own reader gives up on a file with a marker such as @cert-authority.
        known = [entry for line in lines if not line.startswith(("#", "@")) and (entry := _entry(line))]
        revoked = [entry.key for line in lines if line.startswith("@revoked") and (entry := _entry(line[8:]))]
        keys += [entry.key for entry in known if any(map(self._is_named, entry.hostnames))]
        return [key for key in keys if key not in revoked]

    def _is_named(self, name: str) -> bool:
        own = self._name.lower()
        return name == paramiko.HostKeys.hash_host(own, name) if name.startswith("|1|") else name.lower() == own


class _OneOf(paramiko.MissingHostKeyPolicy):
    def __init__(self, trusted: list[paramiko.PKey]) -> None:
        self._trusted = trusted

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key in self._trusted:
            return
        if self._trusted:
            raise ConfigError(
                f"The host key of {hostname} is not the one on record: it is now {key.fingerprint}. No "
                "credentials were sent.\nIf the server's owner confirms the change, update host_key or known_hosts."
            )
        raise ConfigError(
            f"The host key of {hostname} is not known. No credentials were sent.\nIf the server's owner confirms the "
            f"fingerprint {key.fingerprint}, add this to the connection's storage_options:\n"
            f"host_key: {key.get_name()} {key.get_base64()}"
        )


def _entry(line: str) -> HostKeyEntry | None:
    with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
        return HostKeyEntry.from_line(" ".join(line.split()))
    return None


def _text(path: Path, key: str) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError as error:
        # Without the path, which may be a key that was pasted in the wrong place.
        raise ConfigError(f"Cannot read the file that {key} names: {error.strerror}.") from None


def _private_key(profile: Profile, options: SftpOptions) -> paramiko.PKey | None:
    file = options.key_filename
    text = _text(profile.in_data_root(file), "key_filename") if file else options.private_key
    if text is None:
        return None
    # paramiko tells the kind of a key only from a file.
    for kind in (paramiko.Ed25519Key, paramiko.RSAKey, paramiko.ECDSAKey):
        with suppress(paramiko.SSHException, ValueError, IndexError, TypeError):
            return kind.from_private_key(io.StringIO(text.strip() + "\n"), options.passphrase)
    raise ConfigError(
        f"{'key_filename' if file else 'private_key'} holds no private key that can be read. It must be an Ed25519, "
        "RSA or ECDSA key in OpenSSH's or PEM format. If it is encrypted, check passphrase."
    )
