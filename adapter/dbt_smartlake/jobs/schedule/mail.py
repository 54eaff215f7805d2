"""One alert by e-mail: its text, and the conversation that delivers it."""

from __future__ import annotations

import json
import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate

from dbt_smartlake.config.mail import PORTS, Email, Smtp
from dbt_smartlake.jobs.display import plain_text
from dbt_smartlake.jobs.schedule.variables import NotSet, filled_in
from dbt_smartlake.jobs.schedule.webhook import Undelivered

_TIMEOUT_SECONDS = 20
_FACTS = {
    "Environment": "environmentName",
    "Commit": "gitSha",
    "Cause": "runReason",
    "Started by": "runStartedBy",
    "Started": "runStartedAt",
    "Finished": "runFinishedAt",
}


def send_mail(smtp: Smtp, email: Email, body: bytes) -> Undelivered | None:
    """`body` is that of the run's webhook."""
    try:
        with _connected(smtp) as server:
            if smtp.security == "starttls":
                server.starttls(context=ssl.create_default_context())
            if smtp.user and smtp.password:
                server.login(filled_in(smtp.user), filled_in(smtp.password))
            refused = server.send_message(_message(smtp, email, body))
    except smtplib.SMTPAuthenticationError as error:
        return Undelivered(f"the mail server refused the user or the password, with {error.smtp_code}")
    except UnicodeError:  # Its text would quote a part of them.
        return Undelivered("the host, the user or the password has a letter that SMTP cannot carry")
    except (OSError, NotSet) as error:
        return Undelivered(plain_text(str(error)).rstrip("."))
    # To try again would send it twice to the others.
    return Undelivered(f"the mail server refused {', '.join(refused)}", is_final=True) if refused else None


def _connected(smtp: Smtp) -> smtplib.SMTP:
    host, port = filled_in(smtp.host), smtp.port or PORTS[smtp.security]
    if smtp.security == "tls":
        return smtplib.SMTP_SSL(host, port, timeout=_TIMEOUT_SECONDS, context=ssl.create_default_context())
    return smtplib.SMTP(host, port, timeout=_TIMEOUT_SECONDS)


def _message(smtp: Smtp, email: Email, body: bytes) -> EmailMessage:
    """It names the nodes that failed, and leaves out their errors, which may quote the data."""
    event = json.loads(body)
    data, message = event["data"], EmailMessage()
    message["Subject"] = plain_text(
        f"[{data['projectName']}] {data['jobName']}, run {data['runId']}: {data['runStatus']}"
    )
    message["From"], message["To"], message["Date"] = smtp.sender, ", ".join(email.to), formatdate(usegmt=True)
    # Mail programs show a message once, should it come twice.
    message["Message-ID"] = f"<{event['eventId']}@{smtp.sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    facts = [f"{label}: {data[key]}" for label, key in _FACTS.items() if data.get(key)]
    failed = [f"Failed: {', '.join(data['failedNodes'])}"] if data["failedNodes"] else []
    lines = [event["text"], "", *failed, *facts, "", f"For its logs, run: smartlake jobs logs {data['runId']}"]
    message.set_content("\n".join(map(plain_text, lines)), cte="quoted-printable")
    return message
