"""ministack on loopback, with some additions.

- Kafka triggers (mappings.py).
- Metrics in the functions' logs, embedded or filtered, reach CloudWatch, and its alarms.
- Each function signs with its role's name, and its calls are recorded.
- `POST /_frazil/stall {"role", "action", "done"}` leaves the next such call unanswered, so that
  the function meets its timeout. With `done`, the call takes effect all the same.
- `POST /_frazil/stop-scheduler` keeps every schedule from firing, and changes none of them.

usage: python -m stack.emulator PORT CALL_LOG
"""

import asyncio
import json
import logging
import re
import sys
from dataclasses import asdict
from itertools import product
from typing import Any, TextIO

from hypercorn.asyncio import serve
from hypercorn.config import Config
from ministack.app import app as ministack
from ministack.services import cloudwatch, cloudwatch_logs, lambda_svc, scheduler

from .calls import Request, describe
from .mappings import KafkaMappings
from .services import SECRET_KEY

ROLE_KEY = "role."

log = logging.getLogger("emulator")
store_logs = lambda_svc._emit_lambda_logs


def role_credentials(function: dict[str, str]) -> dict[str, str]:
    role = function["Role"].rpartition("/")[2]
    return {"AWS_ACCESS_KEY_ID": ROLE_KEY + role, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}


def store_logs_and_metrics(
    function: Any, request_id: str, text: str, *more: Any, **named: Any
) -> None:
    store_logs(function, request_id, text, *more, **named)
    for line in (json.loads(line) for line in (text or "").splitlines() if '"_aws"' in line):
        for group in line["_aws"]["CloudWatchMetrics"]:
            for metric, names in product(group["Metrics"], group["Dimensions"]):
                name, dimensions = metric["Name"], {name: line[name] for name in names}
                cloudwatch.record_metric(group["Namespace"], name, line[name], "None", dimensions)
    function_name = function.get("config", function)["FunctionName"]
    count_filtered_lines(f"/aws/lambda/{function_name}", text or "")
    cloudwatch._evaluate_all_alarms()


def count_filtered_lines(group: str, text: str) -> None:
    """Only for patterns of the form `?"one" ?"other"`."""
    for each in cloudwatch_logs._metric_filters.values():
        terms = re.findall(r'\?"(.*?)"', each["filterPattern"])
        count = sum(any(term in line for term in terms) for line in text.splitlines())
        if count and each["logGroupName"] == group:
            [metric] = each["metricTransformations"]
            cloudwatch.record_metric(metric["metricNamespace"], metric["metricName"], count)


class Emulator:
    """An ASGI application."""

    def __init__(self, endpoint: str, call_log: TextIO) -> None:
        self._mappings = KafkaMappings(endpoint)
        self._call_log = call_log
        self._stalls: dict[tuple[str, str], bool] = {}

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await ministack(scope, receive, send)
            return
        scope = _without_origin(scope)
        request = await _read(scope, receive)
        unread = [{"type": "http.request", "body": request.body}]

        async def receive_again() -> Any:
            return unread.pop() if unread else await receive()

        stall = self._stalls.pop(self._record(request), None)
        if stall is not None:
            log.info("stalled a call")
            if stall:
                await ministack(scope, receive_again, lambda _: asyncio.sleep(0))
            await receive()  # until the caller is gone
        elif answer := self._answer(request):
            await send({"type": "http.response.start", "status": answer[0], "headers": []})
            await send({"type": "http.response.body", "body": json.dumps(answer[1]).encode()})
        else:
            await ministack(scope, receive_again, send)

    def _record(self, request: Request) -> tuple[str, str]:
        """The role and the action, which are empty unless a function is calling."""
        role = request.signer()[0].partition(ROLE_KEY)[2]
        if not role:
            return "", ""
        call = describe(request, self._mappings.function_arns())
        line = {"role": role, "bytes": len(request.body), **asdict(call)}
        print(json.dumps(line), file=self._call_log, flush=True)
        return role, call.action

    def _answer(self, request: Request) -> tuple[int, object] | None:
        if request.path == "/_frazil/stop-scheduler":
            scheduler._tick_schedules = lambda: None
            return 200, {}
        if request.path != "/_frazil/stall":
            return self._mappings.answer(request)
        stall = json.loads(request.body)
        self._stalls[stall["role"], stall["action"]] = stall["done"]
        log.info("will stall %s", stall)
        return 200, {}


def _without_origin(scope: Any) -> Any:
    """Lets the emulator be a client's proxy, for host names that need not resolve then."""
    if not scope["path"].startswith("http://"):
        return scope
    path = "/" + scope["path"].split("/", 3)[3]
    return {**scope, "path": path, "raw_path": b"/" + scope["raw_path"].split(b"/", 3)[3]}


async def _read(scope: Any, receive: Any) -> Request:
    messages = [await receive()]
    while messages[-1].get("more_body"):
        messages.append(await receive())
    if messages[-1]["type"] == "http.disconnect":
        raise ConnectionAbortedError("the caller died in the middle of its request")
    return Request(
        method=scope["method"],
        path=scope["path"],
        query=scope["query_string"].decode(),
        headers={name.decode(): value.decode("latin-1") for name, value in scope["headers"]},
        body=b"".join(message.get("body", b"") for message in messages),
    )


def main(port: str, call_log: str) -> None:
    logging.basicConfig(level=logging.INFO)
    lambda_svc.execution_credentials = role_credentials
    lambda_svc._emit_lambda_logs = store_logs_and_metrics
    config = Config()
    config.bind = [f"127.0.0.1:{port}"]
    config.keep_alive_timeout = 75
    with open(call_log, "a") as calls:
        emulator: Any = Emulator(f"http://127.0.0.1:{port}", calls)
        asyncio.run(serve(emulator, config, mode="asgi"))


if __name__ == "__main__":
    main(*sys.argv[1:])
