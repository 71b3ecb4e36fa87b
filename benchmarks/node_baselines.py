"""The server that a node's API is compared with. Run it as a module, with a port."""

import json
import sys

import uvicorn
from fastapi import FastAPI, Request, Response

POINT = {
    "timestamp": "2026-01-01T00:00:00Z",
    **dict.fromkeys(("mean", "q10", "q50", "q90"), 123.456789012345),
}
BODY = json.dumps({"series": "s0", "method": "learned", "stale": False, "points": [POINT] * 12}).encode()

app = FastAPI()


@app.get("/constant")
async def get_constant() -> Response:
    return Response(BODY, media_type="application/json")


@app.post("/discard")
async def discard_observations(request: Request) -> dict:
    return {"accepted": len((await request.json())["observations"])}


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False)
