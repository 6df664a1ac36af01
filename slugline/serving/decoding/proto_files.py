"""Building descriptors from a registry's Protobuf schemas: `.proto` text, or base64 descriptors."""

import base64
import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from slugline.errors import ServiceUnavailableError, describe_error

COMPILE_TIMEOUT_SECONDS = 60
SOURCE_NAME = "slugline-source.proto"
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
# It also matches strings and comments, with an empty group, so that their contents are skipped.
_IMPORT = re.compile(
    r"""\bimport\s*(?:public|weak)?\s*["']([^"']+)["']"""
    r"""|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//[^\n]*|/\*.*?\*/""",
    re.DOTALL,
)
# Serializers register no reference for an import from these three directories.
_GOOGLE_FILE = re.compile(r"google/(protobuf|type)/(\w+)\.proto")
CONFLUENT_FILES = {
    "confluent/meta.proto": """
        syntax = "proto3";
        package confluent;
        import "google/protobuf/descriptor.proto";
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        message Meta {
          string doc = 1;
          map<string, string> params = 2;
          repeated string tags = 3;
          repeated Rule rules = 4;
        }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }
    """,
    "confluent/type/decimal.proto": """
        syntax = "proto3";
        package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    """,
    "confluent/types/decimal.proto": """
        syntax = "proto3";
        import public "confluent/type/decimal.proto";
    """,
    "confluent/type/variant.proto": """
        syntax = "proto3";
        package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }
    """,
}


def build_file_descriptors(name: str, definitions: Mapping[str, str]) -> list[FileDescriptorProto]:
    """Return the descriptors of the file `name` and of all its imports, each after its own imports.

    `definitions` has each registered file by name. Blocks while protoc compiles text. Raises
    `ServiceUnavailableError` if protoc cannot run, and other errors for an invalid schema.
    """
    files: dict[str, FileDescriptorProto] = {}

    def add_file(name: str) -> None:
        if name in files:
            return
        source = _load_source(name, definitions)
        imports = _IMPORT.findall(source) if isinstance(source, str) else source.dependency
        for imported_name in filter(None, imports):
            add_file(imported_name)
        descriptor = _compile_text(source, files) if isinstance(source, str) else source
        descriptor.name = name
        files[name] = descriptor

    add_file(name)
    return list(files.values())


def _load_source(name: str, definitions: Mapping[str, str]) -> FileDescriptorProto | str:
    """Return the descriptor of the file `name`, or its text if it has to be compiled."""
    definition = definitions.get(name) or CONFLUENT_FILES.get(name)
    if definition and _BASE64.fullmatch(definition):
        return FileDescriptorProto.FromString(base64.b64decode(definition))
    if definition:
        return definition
    match = _GOOGLE_FILE.fullmatch(name)
    module_name = match and f"google.{match[1]}.{match[2]}_pb2"
    if not (module_name and importlib.util.find_spec(module_name)):
        raise ValueError(f"it imports {name}, which is not among its references")
    module = importlib.import_module(module_name)
    return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)


def _compile_text(text: str, imports: Mapping[str, FileDescriptorProto]) -> FileDescriptorProto:
    """Return protoc's descriptor of `text`. No name from the registry becomes a file's path."""
    command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--proto_path=.", SOURCE_NAME]
    command += ["--descriptor_set_in=imports.pb", "--descriptor_set_out=output.pb"]
    try:
        with tempfile.TemporaryDirectory(prefix="slugline-protoc-") as directory:
            Path(directory, SOURCE_NAME).write_bytes(text.encode())
            imported_files = FileDescriptorSet(file=imports.values())
            Path(directory, "imports.pb").write_bytes(imported_files.SerializeToString())
            result = subprocess.run(
                command, cwd=directory, capture_output=True, timeout=COMPILE_TIMEOUT_SECONDS
            )
            if result.returncode == 0:
                output = Path(directory, "output.pb").read_bytes()
                descriptor: FileDescriptorProto = FileDescriptorSet.FromString(output).file[0]
                return descriptor
        cause = " ".join(result.stderr.decode(errors="replace").split())
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = describe_error(error)
    else:
        if result.returncode == 1 and f"{SOURCE_NAME}:" in cause:
            raise ValueError(cause.replace(f"{SOURCE_NAME}:", ""))
    raise ServiceUnavailableError(
        f"Cannot run protoc for a Protobuf schema ({cause[-200:]}). Check that grpcio-tools is "
        "installed, and that the temporary directory is writable."
    )
