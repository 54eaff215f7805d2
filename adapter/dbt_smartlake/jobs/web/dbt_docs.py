"""The newest output of `dbt docs generate`, as one page that has no rights on this server."""

import re

from fastapi import APIRouter, Depends, Response
from fastapi.responses import HTMLResponse

from dbt_smartlake.jobs.schedule.definitions import NotFound
from dbt_smartlake.jobs.web.page_requests import Jobs, signed_in

#: Descriptions are HTML from the project and its packages. In the sandbox the page has an origin of its own, so its
#: scripts can use neither the session nor the other pages. It may load nothing, so its data is put into it.
_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data:; font-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_PLACEHOLDER = re.compile(rb'"(MANIFEST|CATALOG)\.JSON INLINE DATA"')

router = APIRouter(dependencies=[Depends(signed_in)])


@router.get("/docs")
def show_docs(queue: Jobs, target: str | None = None) -> Response:
    runs = [run for run in queue.history.last_documented_runs() if target in (None, run.plan.target or "")]
    files = queue.history.artifacts(runs[0]) if runs else {}
    if not files.keys() >= {"index.html", "manifest.json", "catalog.json"}:
        raise NotFound("No job has generated dbt's docs for this target yet. Give one generate_docs: true, and run it.")

    def data(found: re.Match[bytes]) -> bytes:
        # A model's text may hold </script>.
        return files[f"{found[1].decode().lower()}.json"].read_bytes().replace(b"<", rb"\u003c")

    page = _PLACEHOLDER.sub(data, files["index.html"].read_bytes())
    return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})
