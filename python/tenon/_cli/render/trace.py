"""One run as a trace in Chrome's JSON format, which Perfetto opens."""

import json
from collections.abc import Sequence
from typing import Any

from tenon._core.arrays import Array
from tenon._tools.call_graph import Call

TRACK = {"pid": 1, "tid": 1}


def trace_of(title: str, calls: Sequence[Call], events: Array) -> str:
    entries: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "args": {"name": title}, **TRACK},
        {"ph": "M", "name": "thread_name", "args": {"name": "kernels"}, **TRACK},
    ]
    origin = None
    for number, operations, moved, start, end in events.tolist():
        origin = start if origin is None else origin
        call = calls[number]
        details = {"call": number, "kernel": call.kernel, "operations": operations, "bytes": moved}
        entries.append(
            {
                "ph": "X",
                "name": ", ".join(call.nodes) or call.kernel,
                "cat": "kernel",
                # The format's times are in microseconds.
                "ts": (start - origin) / 1000,
                "dur": (end - start) / 1000,
                "args": details,
                **TRACK,
            }
        )
    return json.dumps({"traceEvents": entries, "displayTimeUnit": "ns"}) + "\n"
