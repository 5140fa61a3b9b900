"""The Launch and the Report as text. In a cluster they travel in an annotation and a termination message."""

import base64
import json
import zlib

from pydantic import ValidationError

from headrace.api.plan import PLAN_FORMAT_VERSION, Launch, Report

# All the annotations of a pod share 256 KiB. A smaller launch stays readable.
_PACK_ABOVE = 32 * 1024
# The kubelet keeps 4 KiB for each container, and less in a pod of more than three.
_REPORT_BYTES = 2000


def encode_launch(launch: Launch) -> str:
    text = launch.model_dump_json()
    return text if len(text) <= _PACK_ABOVE else base64.b64encode(zlib.compress(text.encode())).decode()


def decode_launch(text: str) -> Launch:
    fields = json.loads(text if text.startswith("{") else zlib.decompress(base64.b64decode(text)))
    if (found := fields.get("formatVersion")) not in range(1, PLAN_FORMAT_VERSION + 1):
        raise ValueError(
            f"the plan has format {found} and this engine reads up to {PLAN_FORMAT_VERSION}:"
            " use an engine image of the operator's release"
        )
    return Launch.model_validate(fields)


def encode_report(report: Report) -> bytes:
    """Shortens the message until it fits, since a report that is cut off cannot be read at all."""
    while len(encoded := report.model_dump_json().encode()) > _REPORT_BYTES and len(report.message) > 8:
        report = report.but(message=report.message[: len(report.message) * 3 // 4] + "…")
    return encoded


def decode_report(text: str | bytes) -> Report | None:
    try:
        return Report.model_validate_json(text)
    except ValidationError:
        return None
