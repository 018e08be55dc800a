"""Generate the Python protobuf and gRPC code, with type stubs, from protos/."""

import re
import shutil
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[1]
TARGET = ROOT / "triad_server" / "wire" / "generated"
PACKAGE = "triad_server.wire.generated"


def run_protoc(folder: Path) -> None:
    plugins = Path(sys.executable).parent
    protos = ROOT / "protos"
    common = [
        "protoc",
        f"--proto_path={protos}",
        f"--proto_path={files('grpc_tools') / '_proto'}",
        *(f"--plugin={plugins / name}" for name in ("protoc-gen-mypy", "protoc-gen-mypy_grpc")),
    ]
    messages = [f"--python_out={folder}", f"--mypy_out=quiet:{folder}"]
    services = [f"--grpc_python_out={folder}", f"--mypy_grpc_out=quiet:{folder}"]
    for outputs, pattern in ((messages, "*.proto"), (services, "service.proto")):
        if protoc.main([*common, *outputs, *sorted(map(str, protos.rglob(pattern)))]):
            sys.exit("protoc failed")


def move_into_package(source: str) -> str:
    """Point generated imports at triad_server, since another project owns the name `triad`."""
    source = re.sub(r"^from triad\.", f"from {PACKAGE}.", source, flags=re.MULTILINE)
    return re.sub(r"'triad\.([\w.]+_pb2)'", rf"'{PACKAGE}.\1'", source)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_protoc(Path(folder))
        shutil.rmtree(TARGET, ignore_errors=True)
        shutil.copytree(Path(folder) / "triad", TARGET)
    for path in sorted(TARGET.rglob("*.py*")):
        path.write_text(move_into_package(path.read_text(encoding="utf-8")), encoding="utf-8")
    for package in [TARGET, *filter(Path.is_dir, TARGET.rglob("*"))]:
        (package / "__init__.py").touch()


if __name__ == "__main__":
    main()
