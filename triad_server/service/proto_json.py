"""Proto JSON, converted to and from the binary messages that the RPCs work on.

The HTTP API and `triad explain` both read requests with it, so they accept the same texts.
Buf's protobuf-py converts in native code, where protobuf's own converter would cost as much as the
explanation. Neither library's errors are ever shown, because they quote the value that was wrong.
"""

import json
from collections import Counter
from difflib import get_close_matches
from functools import cache
from typing import Any, NoReturn

import orjson
from google.protobuf import descriptor_pb2, message_factory
from protobuf import Message
from protobuf.wkt import FileDescriptorSet

from triad_server.errors import InputError, LimitError, TriadError, name_some
from triad_server.service import parsing
from triad_server.service.parsing import SERVICE, Unreadable
from triad_server.service.settings import DEEPEST_NESTING, Limits


def _refuse_constant(_: str) -> NoReturn:
    """Refuse the bare NaN and Infinity that some libraries write, such as Python's json."""
    raise InputError("a bare NaN or Infinity is not JSON; send null for a missing feature")


# Reads an object as a tuple of its names and values, so that a repeated name can be seen. Only the
# structure matters here, so `len` stands in for each number, as it costs less than converting one.
_STRUCTURE = json.JSONDecoder(
    object_pairs_hook=tuple, parse_float=len, parse_int=len, parse_constant=_refuse_constant
)
# A larger reply is printed in parts. Native code holds the GIL, and would stall every other call.
_LARGEST_PART = 64 * 2**10
_MOST_COLUMNS = 20_000


def parse(rpc: str, body: bytes, limits: Limits) -> Any:
    """Return the RPC's request message, or an Unreadable."""
    declared = SERVICE.methods_by_name[rpc].input_type
    request_id = ""
    refusal: TriadError
    try:
        text = body.decode("utf-8-sig")
        members = _STRUCTURE.decode(text)
        request_id = _request_id(members)
        _check_names(members, declared, limits)
        del members  # So that a large batch is not in memory twice.
        binary = _convert(text, declared)
    except UnicodeDecodeError:
        refusal = InputError("the request is not UTF-8")
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        refusal = InputError(f"the request is not JSON: see its {place}")
    except RecursionError:
        refusal = LimitError("max_nesting", DEEPEST_NESTING + 1, limits.max_nesting)
    except TriadError as error:
        refusal = error.with_traceback(None)
    else:
        return parsing.parse(rpc, binary, limits)
    return Unreadable(refusal, request_id)


def print_reply(rpc: str, reply: bytes) -> bytes:
    """Print the RPC's serialized response."""
    declared = SERVICE.methods_by_name[rpc].output_type
    if len(reply) <= _LARGEST_PART:
        return _print(reply, declared)
    message, lists = message_factory.GetMessageClass(declared).FromString(reply), {}
    for field, items in message.ListFields():
        if field.is_repeated and field.message_type:
            parts = (_print(item.SerializeToString(), field.message_type) for item in items)
            lists[field.json_name] = list(map(orjson.Fragment, parts))
            message.ClearField(field.name)
    return orjson.dumps(orjson.loads(_print(message.SerializeToString(), declared)) | lists)


def _print(serialized: bytes, declared: Any) -> bytes:
    return _CLASSES[declared.full_name].from_binary(serialized).to_json().encode()


def _check_names(members: object, declared: Any, limits: Limits) -> None:
    """Refuse an unknown or repeated field. protobuf-py would keep the last of a repeated one."""
    if not isinstance(members, tuple):
        raise InputError(f"a {declared.full_name} must be a JSON object")
    if declared.full_name == "google.protobuf.Struct":
        if len(dict(members)) < len(members):
            counts = Counter(name for name, _ in members)
            raise InputError(f"{name_some([n for n in counts if counts[n] > 1])} stands twice")
        return
    fields, seen = _fields_by_either_name(declared), set()
    for name, value in members:
        if (field := fields.get(name)) is None:
            raise _unknown_field(name, declared)
        if field.number in seen:
            raise InputError(f"the field '{field.json_name}' stands twice")
        seen.add(field.number)
        if field.message_type and value is not None:
            items = value if field.is_repeated and isinstance(value, list) else [value]
            _check_count(len(items), field, limits)
            for item in items:
                _check_names(item, field.message_type, limits)


def _unknown_field(name: str, declared: Any) -> InputError:
    """Refuse a name without quoting it, because JSON of another shape may be keyed by applicant."""
    known = [each.json_name for each in declared.fields]
    hint = f"its fields are {', '.join(known)}" if known else "it takes none"
    if close := get_close_matches(name[:80], known, 1):
        hint = f"did you mean '{close[0]}'?"
    return InputError(f"a {declared.full_name} was given an unknown field; {hint}")


def _check_count(count: int, field: Any, limits: Limits) -> None:
    """Bound a batch's lists: an empty message is three bytes of JSON, and hundreds once parsed."""
    if field.name == "columns":
        if count > _MOST_COLUMNS:
            raise InputError(f"there are {count} columns; the most in JSON is {_MOST_COLUMNS}")
    elif field.name == "policy_codes" and count > limits.max_batch_rows:
        raise LimitError("max_batch_rows", count, limits.max_batch_rows)


def _convert(text: str, declared: Any) -> bytes:
    message_class = _CLASSES[declared.full_name]
    try:
        return message_class.from_json(text).to_binary()
    except json.JSONDecodeError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        cause = str(error)
    # The library's message ends with the name of the field, after the value that it quotes.
    field = cause.rpartition(" for field ")[2]
    subject = f"the field {field}" if field in _FIELD_NAMES else "a field"
    raise InputError(f"{subject} has a value of the wrong type, or out of its range")


def _request_id(members: object) -> str:
    """Find the request's id, which the log line and the record of a refusal need too."""
    fields = dict(members) if isinstance(members, tuple) else {}
    found = fields.get("requestId", fields.get("request_id"))
    return found.encode(errors="replace").decode() if isinstance(found, str) else ""


@cache
def _fields_by_either_name(declared: Any) -> dict[str, Any]:
    return {name: field for field in declared.fields for name in (field.name, field.json_name)}


def _with_dependencies(file: Any) -> list[Any]:
    """List a .proto file after all the files that it imports."""
    imported = [each for direct in file.dependencies for each in _with_dependencies(direct)]
    return list(dict.fromkeys([*imported, file]))


def _message_classes(files: list[Any]) -> dict[str, type[Message[Any]]]:
    """Make protobuf-py's classes from the generated descriptors, so that the two cannot differ."""
    described = descriptor_pb2.FileDescriptorSet()
    for file in files:
        file.CopyToProto(copy := described.file.add())
        # Python's generated code leaves out the JSON names, and protobuf-py needs them.
        for message in copy.message_type:
            declared = file.message_types_by_name[message.name].fields_by_name
            for field in message.field:
                field.json_name = declared[field.name].json_name
    registry: Any = FileDescriptorSet.from_binary(described.SerializeToString()).to_registry()
    names = [each.full_name for file in files for each in file.message_types_by_name.values()]
    return {name: registry.message(name).type for name in names}


_FILES = _with_dependencies(SERVICE.file)
_CLASSES = _message_classes(_FILES)
_FIELD_NAMES = {
    field.full_name
    for file in _FILES
    for message in file.message_types_by_name.values()
    for field in message.fields
}
