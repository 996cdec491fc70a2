"""The official CloudEvents SDK as flowtrace's peer, for tests/it/events/sdk.rs.

peer.py binary|structured FILE  prints the HTTP message that carries a CDEvent
peer.py read FILE               prints the CloudEvent in an HTTP message

A message is JSON: {"headers": {...}, "body": "..."}.
"""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent

WRITERS = {"binary": http.to_binary_event, "structured": http.to_structured_event}


def write(mode: str, cdevent: dict[str, Any]) -> dict[str, Any]:
    context = cdevent["context"]
    attributes = {key: context[key] for key in ("id", "source", "type")} | {
        "specversion": "1.0",
        "subject": cdevent["subject"]["id"],
        "datacontenttype": "application/json",
        "traceparent": cdevent["customData"]["caller"],
    }
    message = WRITERS[mode](CloudEvent(attributes, cdevent))
    return {"headers": message.headers, "body": message.body.decode()}


def read(message: dict[str, Any]) -> dict[str, Any]:
    body = message["body"].encode()
    event = http.from_http_event(http.HTTPMessage(message["headers"], body))
    return event.get_attributes() | {"data": event.get_data()}


if __name__ == "__main__":
    verb, file = sys.argv[1:]
    given = json.loads(Path(file).read_bytes())
    result = read(given) if verb == "read" else write(verb, given)
    print(json.dumps(result, default=datetime.isoformat))
