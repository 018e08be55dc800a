"""Generate docs/openapi.json, which describes the HTTP API, from protos/ and its comments."""

import json
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet
from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[1]
TARGET = ROOT / "docs" / "openapi.json"
PACKAGE = "triad.v1"

Schema = dict[str, Any]

# Proto JSON writes a 64-bit integer as text, and likewise a double that is not finite.
SCALARS: dict[str, Schema] = {
    "TYPE_BOOL": {"type": "boolean"},
    "TYPE_DOUBLE": {
        "type": ["number", "string"],
        "format": "double",
        "pattern": "^(NaN|-?Infinity)$",
    },
    "TYPE_INT32": {"type": "integer", "format": "int32"},
    "TYPE_INT64": {"type": "string", "format": "int64", "pattern": "^-?[0-9]+$"},
    "TYPE_STRING": {"type": "string"},
    "TYPE_UINT32": {"type": "integer", "format": "int64", "minimum": 0},
}
WELL_KNOWN: dict[str, Schema] = {
    ".google.protobuf.Struct": {"type": "object", "additionalProperties": True},
    ".google.protobuf.Value": {},
}
TIMEOUT = {
    "name": "Connect-Timeout-Ms",
    "in": "header",
    "description": "How long the caller will wait, in milliseconds.",
    "schema": {"type": "integer", "format": "int64", "minimum": 1, "maximum": 10**10 - 1},
}


def reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name.removeprefix(f'.{PACKAGE}.')}"}


def json_content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def object_of(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties}


def connect_error() -> Schema:
    """Describe the body of a failure, whose form the Connect protocol gives."""
    text = SCALARS["TYPE_STRING"]
    metadata = {"type": "object", "additionalProperties": text}
    info = object_of(reason=reference("ErrorReason"), domain=text, metadata=metadata)
    value = text | {"description": "A google.rpc.ErrorInfo, in base64 without padding."}
    details = {"type": "array", "items": object_of(type=text, value=value, debug=info)}
    code = text | {"description": "The gRPC status code in lower case, such as invalid_argument."}
    return object_of(code=code, message=text, details=details) | {"required": ["code"]}


def read_protos() -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "descriptors"
        paths = [
            f"--proto_path={path}" for path in (ROOT / "protos", files("grpc_tools") / "_proto")
        ]
        options = [f"--descriptor_set_out={output}", "--include_imports", "--include_source_info"]
        if protoc.main(["protoc", *paths, *options, "triad/v1/service.proto"]):
            sys.exit("protoc failed")
        described = FileDescriptorSet.FromString(output.read_bytes())
    return [file for file in described.file if file.package == PACKAGE]


def with_comments(file: Any, parent: Any, path: tuple[int, ...], name: str) -> list[Any]:
    """List the parent's children of one kind, each with its path in the file and its comment."""
    comments = {tuple(at.path): at.leading_comments for at in file.source_code_info.location}
    number, found = parent.DESCRIPTOR.fields_by_name[name].number, []
    for index, child in enumerate(getattr(parent, name)):
        lines = comments[*path, number, index].splitlines()
        found.append((child, (*path, number, index), "\n".join(map(str.strip, lines))))
    return found


def field_schema(field: Any, message: Any) -> Schema:
    for nested in message.nested_type:
        if nested.options.map_entry and field.type_name.endswith(f".{nested.name}"):
            return {"type": "object", "additionalProperties": field_schema(nested.field[1], nested)}
    if field.type_name:
        schema = WELL_KNOWN.get(field.type_name, reference(field.type_name))
    else:
        schema = SCALARS[FieldDescriptorProto.Type.Name(field.type)]
    is_repeated = field.label == FieldDescriptorProto.LABEL_REPEATED
    return {"type": "array", "items": schema} if is_repeated else schema


def schemas(file: Any) -> dict[str, Schema]:
    found = {}
    for message, path, comment in with_comments(file, file, (), "message_type"):
        properties = {
            field.json_name: field_schema(field, message) | {"description": about}
            for field, _, about in with_comments(file, message, path, "field")
        }
        found[message.name] = {"description": comment} | object_of(**properties)
    for enum, path, comment in with_comments(file, file, (), "enum_type"):
        values = with_comments(file, enum, path, "value")
        meanings = [f"- `{value.name}`: {' '.join(about.split())}" for value, _, about in values]
        found[enum.name] = {
            "description": "\n".join([comment, "", *meanings]),
            "type": "string",
            "enum": [value.name for value in enum.value],
        }
    return found


def operation(method: Any, comment: str) -> Schema:
    failed = {"description": "The call failed."} | json_content(reference("ConnectError"))
    answered = {"description": "The answer."} | json_content(reference(method.output_type))
    return {
        "operationId": method.name,
        "description": comment,
        "parameters": [TIMEOUT],
        "requestBody": {"required": True} | json_content(reference(method.input_type)),
        "responses": {"200": answered, "default": failed},
    }


def reachable(node: Any, among: dict[str, Schema], found: dict[str, Schema]) -> dict[str, Schema]:
    """Add to `found` the schemas to which the node refers, however indirectly."""
    if isinstance(node, dict):
        if (name := node.get("$ref", "").rpartition("/")[2]) and name not in found:
            found[name] = among[name]
            reachable(among[name], among, found)
        for child in node.values():
            reachable(child, among, found)
    return found


def main() -> None:
    protos = read_protos()
    ((service, path, about),) = with_comments(protos[-1], protos[-1], (), "service")
    paths = {
        f"/{PACKAGE}.{service.name}/{method.name}": {"post": operation(method, comment)}
        for method, _, comment in with_comments(protos[-1], service, path, "method")
        if not (method.client_streaming or method.server_streaming)
    }
    declared = {name: schema for file in protos for name, schema in schemas(file).items()}
    used = reachable(paths, declared | {"ConnectError": connect_error()}, {})
    defaults = "A reply leaves out a field that is 0, false or empty, unless the field is optional."
    document = {
        "openapi": "3.1.0",
        "info": {"title": "TRIAD", "version": "v1", "description": f"{about}\n\n{defaults}"},
        "paths": paths,
        "components": {"schemas": dict(sorted(used.items()))},
    }
    TARGET.parent.mkdir(exist_ok=True)
    TARGET.write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
