"""`/docs`: Swagger UI as one self-contained page, which needs no Internet access."""

import base64
import html
import json
from importlib.resources import files

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

# The browser stores our token, so the third-party script runs in a sandbox. A sandboxed page has no origin
# and cannot request anything from the node, so the assets and the OpenAPI document are inlined.
_HEADERS = {"Content-Security-Policy": "sandbox allow-scripts; default-src data: 'unsafe-inline'"}
_PAGE = """<!doctype html>
<meta charset="utf-8">
<title>glnode API</title>
<div id="swagger-ui"><pre id="document">{document}</pre></div>
<link rel="stylesheet" href="data:text/css;base64,{style}">
<script src="data:text/javascript;base64,{script}"></script>
<script>
const spec = JSON.parse(document.getElementById("document").textContent);
SwaggerUIBundle({{spec, dom_id: "#swagger-ui", supportedSubmitMethods: [], validatorUrl: null}});
</script>
"""

router = APIRouter(include_in_schema=False)


def _encode_asset(name: str) -> str:
    return base64.b64encode((files("fastapi_offline") / "static" / name).read_bytes()).decode()


@router.get("/docs")
def get_docs_page(request: Request) -> HTMLResponse:
    page = _PAGE.format(
        document=html.escape(json.dumps(request.app.openapi(), indent=2), quote=False),
        style=_encode_asset("swagger-ui.css"),
        script=_encode_asset("swagger-ui-bundle.js"),
    )
    return HTMLResponse(page, headers=_HEADERS)
