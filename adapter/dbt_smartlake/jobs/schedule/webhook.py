"""One webhook: its body, in dbt Cloud's shape, and the request that delivers it."""

from __future__ import annotations

import hmac
import http.client
import json
import re
import time
import urllib.error
import urllib.request
from contextlib import suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from dbt_smartlake.config.jobs import Webhook
from dbt_smartlake.jobs.display import moment
from dbt_smartlake.jobs.schedule.records import JobRun, Status
from dbt_smartlake.jobs.schedule.variables import NotSet, filled_in

_PAUSES = (1, 4, None)
_TIMEOUT_SECONDS = 10
_TIME = "%Y-%m-%dT%H:%M:%SZ"


class Undelivered(NamedTuple):
    #: It never quotes the address, which is often a secret.
    problem: str
    #: How long the receiver has asked to be left alone.
    seconds: float = 0
    #: Whether it is not to be tried again.
    is_final: bool = False


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


def deliver(hook: Webhook, body: bytes) -> Undelivered | None:
    try:
        url, secret = filled_in(hook.url), filled_in(hook.secret or "")
    except NotSet as error:
        return Undelivered(str(error))
    if not url.startswith(("http://", "https://")):
        return Undelivered("its url must start with http:// or https://")
    for pause in _PAUSES:
        try:
            _post(url, body_for(url, body), secret)
            return None
        except urllib.error.HTTPError as error:
            failure = Undelivered(f"it answered {error.code}", _retry_after(error.headers.get("Retry-After", "")))
            if error.code < 500 and error.code != 429:
                break
        except OSError as error:
            failure = Undelivered(str(getattr(error, "reason", error)))
        except (ValueError, http.client.HTTPException):
            return Undelivered("its url or its answer is not valid HTTP")
        if pause is None or failure.seconds > _TIMEOUT_SECONDS:
            break
        time.sleep(max(pause, failure.seconds))
    return failure


def body_for(url: str, body: bytes) -> bytes:
    """Slack shows `text`, and passes over the rest. These two want their own key, and nothing else."""
    address = urlsplit(url)
    if address.hostname == "chat.googleapis.com":
        return json.dumps({"text": json.loads(body)["text"]}).encode()
    if re.fullmatch(r"(\w+\.)?discord(app)?\.com", address.hostname or "") and not address.path.endswith("/slack"):
        return json.dumps({"content": json.loads(body)["text"][:2000], "allowed_mentions": {"parse": []}}).encode()
    return body


def _post(url: str, body: bytes, secret: str) -> None:
    # Cloudflare turns urllib's own name away.
    headers = {"Content-Type": "application/json", "User-Agent": f"dbt-smartlake/{version('dbt-smartlake')}"}
    if secret:
        headers["Authorization"] = hmac.new(secret.encode(), body, "sha256").hexdigest()
    request = urllib.request.Request(url, body, headers)
    urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()


def _retry_after(header: str) -> float:
    with suppress(ValueError):
        return int(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
    return 0


def payload(run: JobRun, project: str, environment: int, failed: list[str]) -> dict[str, Any]:
    status = "Errored" if run.status == Status.ERROR else run.status.word.capitalize()
    return {
        "accountId": 1,
        "eventId": f"{run.run_id}-{run.attempt}",
        "eventType": "job.run.completed",
        "timestamp": moment(run.finished_at, _TIME),
        # What a chat service shows.
        "text": f"{run.name}, run {run.id}: {run.status.word}. {run.message}".rstrip(),
        "data": {
            "projectId": "1",
            "projectName": project,
            "environmentId": str(environment),
            "environmentName": run.plan.environment or run.plan.target or "default",
            "jobId": str(run.job_id),
            "jobName": run.name,
            "runId": str(run.id),
            "runAttempt": run.attempt,
            "runReason": run.cause,
            "runStartedBy": run.started_by or None,
            "gitBranch": run.git_branch,
            "gitSha": run.git_sha,
            "failedNodes": failed,
            "runStatus": status,
            "runStatusCode": int(run.status),
            "runStatusMessage": run.message or None,
            "runStartedAt": moment(run.started_at, _TIME),
            "runFinishedAt": moment(run.finished_at, _TIME),
        },
    }
