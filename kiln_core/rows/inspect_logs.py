"""Read Inspect AI's logs, `.eval` or `.json`: a row for each sample and epoch."""

import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from kiln_core.base.chat_messages import Message, text_of
from kiln_core.rows.files import DataFile
from kiln_core.rows.header import SoughtColumns
from kiln_core.rows.table import BadRow, DataError, InputTable, Row

Sample = dict[str, Any]

ATTACHMENT = "attachment://"
#: Inspect's marks for correct, incorrect, partly correct and no answer, as its metrics count them.
MARKS = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0}
_JSON_LOG = re.compile(r'\s*\{\s*"version"\s*:\s*\d+\s*,\s*"status"\s*:\s*"\w+"\s*,\s*"eval"\s*:')
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


def is_json_log(file: DataFile) -> bool:
    """Tell whether a JSON file is a log, as Inspect writes it or with its keys in another order."""
    with file.text() as text:
        if _JSON_LOG.match(start := text.read(500)):
            return True
        if re.match(r"\s*\{\s*\n", start):  # An object of many lines is never a row of JSON Lines.
            with suppress(json.JSONDecodeError, RecursionError):
                return {"version", "status", "eval"} <= set(json.loads(start + text.read()))
    return False


def read_json_log(file: DataFile) -> InputTable:
    with file.text() as text:
        try:
            log = json.load(text)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{file.path} is an Inspect log that is damaged: {error}.") from None
    samples = log.get("samples") or []
    rows = (_row(partial(dict, sample), log) for sample in samples)
    return _table(file, log, rows, len(samples))


def read_eval_log(file: DataFile, sought: SoughtColumns) -> InputTable:
    """Read the zip file that Inspect writes by default, one sample at a time."""
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    def load(archive: zipfile.ZipFile, name: str) -> Any:
        try:
            return json.loads(archive.read(name))
        except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError) as error:
            raise ValueError(f"{name} is damaged: {error}") from None

    try:
        with zipfile.ZipFile(file.path) as archive:
            names = set(archive.namelist())
            # A run that has not ended has only the entry that it started with.
            log = load(archive, "header.json" if "header.json" in names else "_journal/start.json")
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise DataError(f"{file.path} is not a whole Inspect log: {error}.") from None
    samples = sorted((name for name in names if re.fullmatch("samples/.+json", name)), key=_order)

    def rows() -> Iterator[Row]:
        with zipfile.ZipFile(file.path) as archive:
            yield from (_row(partial(load, archive, name), log) for name in samples)

    return _table(file, log, rows(), len(samples))


def _order(name: str) -> list[str | int]:
    """Sort samples by id and then epoch, with 2 before 10."""
    parts = re.split(r"(\d{1,100})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _table(file: DataFile, log: Mapping[str, Any], rows: Iterator[Row], count: int) -> InputTable:
    if not count:
        raise DataError(f"The Inspect log {file.path} holds no samples. Run it with log_samples.")
    status = log.get("status", "started")
    unfinished = f"Inspect gives this run the status {status!r}, so samples may be missing."
    return InputTable(
        str(file.path), rows, count, notes=[] if status == "success" else [unfinished]
    )


def _row(load: Callable[[], Sample], log: Mapping[str, Any]) -> Row:
    try:
        sample = load()
        row = _cells(sample, log["eval"]["model"])
        error = sample.get("error")
        problem = f"Inspect did not finish this sample: {error['message']}" if error else None
    except _MALFORMED as error:
        return BadRow({}, f"This sample of the Inspect log cannot be read: {error!r}.")
    return BadRow(row, problem) if problem else row


def _cells(sample: Sample, model: str) -> Row:
    resolved = partial(_resolved, attachments=sample.get("attachments") or {})
    asked, output = resolved(sample["input"]), resolved(sample.get("output") or {})
    if not isinstance(asked, str):
        asked = "\n\n".join(text_of(message) for message in asked if message["role"] == "user")
    replies = [text_of(choice["message"]) for choice in output.get("choices") or ()]
    row = {
        "id": sample["id"],
        "epoch": sample["epoch"],
        "model": model,
        "task_input": asked,
        "output": output.get("completion") or next(iter(replies), ""),
        "trace": [_message(message) for message in resolved(sample.get("messages") or [])],
        "target": sample.get("target"),
    }
    if sample.get("choices"):
        row["choices"] = sample["choices"]
    for scorer, score in (sample.get("scores") or {}).items():
        value = score.get("value")
        parts = {f"_{k}": v for k, v in value.items()} if isinstance(value, dict) else {"": value}
        for key, part in parts.items():
            row[f"inspect_{scorer}{key}"] = MARKS.get(part, part) if isinstance(part, str) else part
    for key, value in (sample.get("metadata") or {}).items():
        row[f"metadata_{key}" if key in (*row, "reference_data") else key] = value
    return row


def _resolved(value: Any, attachments: Mapping[str, str]) -> Any:
    """Put back the long texts and pictures that Inspect stores once and refers to."""
    if isinstance(value, str) and value.startswith(ATTACHMENT):
        return attachments.get(value.removeprefix(ATTACHMENT), value)
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    return value


def _message(given: Message) -> Message:
    """Turn one of Inspect's messages into an OpenAI-style one."""
    message = {"role": given["role"], "content": given.get("content")}
    if isinstance(parts := message["content"], list):
        thoughts = [part for part in parts if part["type"] == "reasoning"]
        rest = [_part(part) for part in parts if part["type"] != "reasoning"]
        is_text = all(part["type"] == "text" for part in rest)
        message["content"] = "\n".join(part["text"] for part in rest) if is_text else rest
        readable = [t.get("summary") if t.get("redacted") else t["reasoning"] for t in thoughts]
        if any(readable):
            message["reasoning_content"] = "\n".join(filter(None, readable))
    if calls := given.get("tool_calls"):
        message["tool_calls"] = list(map(_call, calls))
    if given["role"] == "tool":
        message["tool_call_id"] = given.get("tool_call_id")
        if error := given.get("error"):
            message["content"] = message["content"] or error["message"]
            message |= {"is_error": True, "error_message": error["message"]}
    return message


def _part(part: Message) -> Message:
    if part["type"] == "image":
        return {"type": "image_url", "image_url": {"url": part["image"]}}
    return {"type": "text", "text": part["text"]} if part["type"] == "text" else part


def _call(call: Message) -> Message:
    arguments = json.dumps(call.get("arguments") or {}, ensure_ascii=False)
    function = {"name": call["function"], "arguments": arguments}
    return {"id": call["id"], "type": "function", "function": function}
