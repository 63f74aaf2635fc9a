"""A web handler that streams a run as server-sent events. A client that leaves cancels its run.

pip install starlette uvicorn
EARNEST_MODEL=openai:NAME python examples/web.py
curl -N localhost:8000/ask --json '{"task": "What is the 30th Fibonacci number?"}'
"""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from earnest import Budget, CodeAgent, events


def to_message(event: events.Event) -> dict[str, object] | None:
    match event:
        case events.Token(text=text, restart=restart):
            return {"type": "token", "text": text, "restart": restart}
        case events.ToolCallFinished(call=call):
            return {"type": "tool", "name": call.name, "status": call.status}
        case events.StepFinished(step=step):
            return {"type": "step", "code": step.code, "observation": step.observation}
        case events.RunFinished(run=run, depth=0) if run.status == "answered":
            return {"type": "answer", "answer": run.answer, "warnings": run.warnings}
        case events.RunFinished(run=run, depth=0):
            return {"type": "error", "status": run.status, "error": run.error}
    return None


def create_app(agent: CodeAgent) -> Starlette:
    """One agent serves every request. Each run has a sandbox of its own."""

    async def messages(task: str) -> AsyncIterator[str]:
        async with aclosing(agent.astream(task)) as stream:
            async for event in stream:
                if message := to_message(event):
                    yield f"data: {json.dumps(message, default=str)}\n\n"

    async def ask(request: Request) -> Response:
        try:
            task = (await request.json())["task"].strip()
        except (ValueError, TypeError, KeyError, AttributeError):
            task = ""
        if not task:
            return PlainTextResponse('Send JSON such as {"task": "..."}.', status_code=400)
        return StreamingResponse(messages(task), media_type="text/event-stream")

    return Starlette(routes=[Route("/ask", ask, methods=["POST"])])


if __name__ == "__main__":
    import uvicorn

    uvicorn.run(create_app(CodeAgent(budget=Budget(steps=10, seconds=120))), host="127.0.0.1")
