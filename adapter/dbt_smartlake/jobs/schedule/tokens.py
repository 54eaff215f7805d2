"""Who may use the server. Named tokens and browsers' sessions are stored only as hashes."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass

from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.schedule.definitions import TOKEN_VARIABLE, NotFound
from dbt_smartlake.jobs.schedule.history import RunHistory

#: Each allows what those before it do.
SCOPES = ("read", "run", "admin")
#: The name of the token in SMARTLAKE_TOKEN, or else in the state folder's file.
SERVER = "server"
SESSION_SECONDS = 7 * 86400
_USABLE = re.compile(r"[!-~]{16,}")


@dataclass(frozen=True)
class Token:
    name: str
    scope: str
    digest: str
    created_at: float | None = None

    def allows(self, scope: str) -> bool:
        return SCOPES.index(self.scope) >= SCOPES.index(scope)


class Tokens:
    """Nothing is cached, so a token that is revoked fails its next request."""

    def __init__(self, history: RunHistory) -> None:
        self._db, self._file = history.db, history.folder / "token"

    def all(self) -> list[Token]:
        named = [Token(**row) for row in self._db.execute("SELECT * FROM tokens ORDER BY name")]
        own = self._servers_own() or ""
        return [Token(SERVER, "admin", _digest(own)), *named] if _USABLE.fullmatch(own) else named

    def create(self, name: str, scope: str) -> str:
        """Gives the secret, which cannot be had again."""
        if not re.fullmatch(r"\w[\w.@-]{0,99}", name):
            raise ConfigError("A token's name may hold up to 100 letters, digits and . @ _ -, as in airflow or ci.")
        secret = f"smartlake_{secrets.token_hex(24)}"
        with self._db.transaction():
            if name.lower() in (SERVER, *(token.name.lower() for token in self.all())):
                raise ConfigError(f"The name {name} is taken. Pick another, or revoke that token first.")
            self._db.put("tokens", name=name, scope=scope, digest=_digest(secret), created_at=time.time())
        return secret

    def revoke(self, name: str) -> None:
        if name not in (token.name for token in self.all()):
            raise NotFound(f"There is no token {name}. `smartlake tokens list` shows them.")
        if name != SERVER:
            self._db.execute("DELETE FROM tokens WHERE name = ?", name)
        elif TOKEN_VARIABLE in os.environ:
            raise ConfigError(f"That token is in {TOKEN_VARIABLE}. Unset it, and start the server again.")
        else:
            self._file.unlink()

    def prepare(self) -> str:
        """For a server that starts. It makes a token if there is none, and says which it takes."""
        if self._servers_own() is None and not self.all():
            with open(self._file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as new:
                new.write(f"{secrets.token_hex(24)}\n")
        if (own := self._servers_own()) is None:
            return "the tokens of `smartlake tokens list`"
        place = TOKEN_VARIABLE if TOKEN_VARIABLE in os.environ else self._file
        if not _USABLE.fullmatch(own):
            raise ConfigError(f"The token in {place} needs 16 or more ASCII characters, without spaces. Or remove it.")
        return f"the token in {place}"

    def find(self, secret: str) -> Token | None:
        digest = _digest(secret.strip())
        return next((token for token in self.all() if secrets.compare_digest(token.digest, digest)), None)

    def open_session(self, token: Token) -> str:
        secret, now = secrets.token_hex(24), time.time()
        self._db.execute("DELETE FROM sessions WHERE expires_at < ?", now)
        # Keyed by the session's secret, so that a token that someone has chosen cannot be guessed from the file.
        self._db.put(
            "sessions", digest=_digest(secret), token=_digest(secret + token.digest), expires_at=now + SESSION_SECONDS
        )
        return secret

    def of_session(self, secret: str) -> Token | None:
        rows = self._db.execute(
            "SELECT token FROM sessions WHERE digest = ? AND expires_at > ?", _digest(secret), time.time()
        )
        return next(
            (token for row in rows for token in self.all() if _digest(secret + token.digest) == row["token"]), None
        )

    def close_session(self, secret: str) -> None:
        self._db.execute("DELETE FROM sessions WHERE digest = ?", _digest(secret))

    def _servers_own(self) -> str | None:
        if TOKEN_VARIABLE in os.environ:
            return os.environ[TOKEN_VARIABLE].strip()
        with suppress(FileNotFoundError):
            return self._file.read_text(errors="replace").strip()
        return None


def _digest(secret: str) -> str:
    """The secrets are random, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
