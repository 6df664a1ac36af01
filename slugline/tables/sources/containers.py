"""Opening a file, a directory or standard input, and unpacking compressed files and archives."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, cast

from slugline.errors import SluglineError, describe_error
from slugline.tables.content import Record
from slugline.tables.options import ReadOptions
from slugline.tables.rows import SkippedRow
from slugline.tables.sources.encodings import ERROR_HANDLER, detect_encoding
from slugline.tables.sources.limits import check_expansion
from slugline.tables.sources.members import Member, iter_document_records, select_members
from slugline.tables.sources.source import SAMPLE_BYTES, Source

type Input = Source | Iterator[Record | SkippedRow]
"""A source for a format to parse, or the records of a collection that has one text per file."""

MAX_NESTING_DEPTH = 4
ZIP_SIGNATURE = b"PK\x03\x04"
# Archives, workbooks and Parquet files need random access.
_RANDOM_ACCESS_SIGNATURES = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0", b"PAR1")
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_TAR_SIGNATURE = re.compile(rb"(?s).{257}ustar(\x00| {2}\x00)")
_WORKBOOK_MEMBERS = frozenset({"[Content_Types].xml", "mimetype"})
_UTF8_NAME_FLAG = 0x800
_ARCHIVE_ERRORS = (
    EOFError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    NotImplementedError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


def iter_inputs(path: Path | None, options: ReadOptions) -> Iterator[Input]:
    """Yield the inputs at `path`, or on standard input if it is None, unpacked.

    Each is valid until the next is requested. There are several only if a table is split into
    numbered files. Raise `SluglineError` if a container is damaged, ambiguous or too large.
    """
    with translate_archive_errors():
        if path is not None and path.is_dir():
            yield from _Unpacker(options).iter_members(_list_directory(path), depth=0)
            return
        with open(path or sys.stdin.fileno(), "rb", SAMPLE_BYTES, closefd=bool(path)) as stream:
            yield from _Unpacker(options).iter_stream(stream, path.name if path else "", depth=0)


@contextmanager
def translate_archive_errors() -> Iterator[None]:
    """Raise the errors of the archive and compression modules as `SluglineError`."""
    try:
        yield
    except _ARCHIVE_ERRORS as error:
        raise SluglineError(
            f"It is damaged or incomplete ({describe_error(error)}). Save it again."
        ) from None


class _Unpacker:
    """Unpacks nested containers. The size of the outermost file limits the expansion of all."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._packed_bytes = 0

    def iter_stream(self, stream: IO[bytes], name: str, depth: int) -> Iterator[Input]:
        """Yield the inputs in a buffered `stream`, which `depth` containers enclose."""
        if depth > MAX_NESTING_DEPTH:
            raise SluglineError("It has too many nested archives. Unpack it first.")
        source = Source(cast(io.BufferedReader, stream), name, self._options.encoding)
        first_bytes = source.first_bytes
        decompress = next(
            (opener for start, opener in _DECOMPRESSORS.items() if re.match(start, first_bytes)),
            None,
        )
        is_tar = _TAR_SIGNATURE.match(first_bytes)
        if not (decompress or is_tar or first_bytes.startswith(_RANDOM_ACCESS_SIGNATURES)):
            yield source
        elif not stream.seekable():
            yield from self._iter_copy(stream, name, depth, is_limited=False)
        else:
            if depth == 0:
                self._packed_bytes = os.fstat(stream.fileno()).st_size
            if decompress:
                with decompress(stream) as unpacked:
                    yield from self._iter_copy(unpacked, PurePath(name).stem, depth + 1)
            elif is_tar:
                yield from self._iter_tar(stream, depth + 1)
            elif first_bytes.startswith(ZIP_SIGNATURE):
                yield from self._iter_zip(source, depth + 1)
            else:
                yield source

    def iter_members(self, members: Sequence[Member], depth: int) -> Iterator[Input]:
        """Yield the inputs among the files of a directory, at `depth` 0, or of an archive."""
        selection = select_members(members, self._options.sheet)
        if selection.is_one_text_per_file:
            yield iter_document_records(selection.members, self._options.encoding)
            return
        for member in selection.members:
            with member.open() as file:
                if isinstance(file, io.FileIO):
                    stream = io.BufferedReader(file, SAMPLE_BYTES)
                    yield from self.iter_stream(stream, member.path, depth)
                else:
                    yield from self._iter_copy(file, member.path, depth)

    def _iter_copy(
        self, file: IO[bytes], name: str, depth: int, *, is_limited: bool = True
    ) -> Iterator[Input]:
        """Copy `file` to a temporary file, so that no row of a damaged archive is used."""
        with tempfile.TemporaryFile(buffering=SAMPLE_BYTES) as copy:
            while block := file.read(SAMPLE_BYTES):
                copy.write(block)
                if is_limited:
                    check_expansion(self._packed_bytes, copy.tell())
            copy.flush()
            with open(copy.fileno(), "rb", SAMPLE_BYTES, closefd=False) as stream:
                stream.seek(0)
                yield from self.iter_stream(stream, name, depth)

    def _iter_zip(self, source: Source, depth: int) -> Iterator[Input]:
        with zipfile.ZipFile(source.stream) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            check_expansion(self._packed_bytes, sum(entry.file_size for entry in entries))
            if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
                source.stream.seek(0)
                yield source
                return
            if any(entry.flag_bits & 1 for entry in entries):
                raise SluglineError("It is password-protected. Unpack it first.")
            paths = _decode_zip_paths(entries)
            openers = (partial(archive.open, entry) for entry in entries)
            yield from self.iter_members(list(map(Member, paths, openers)), depth)

    def _iter_tar(self, stream: IO[bytes], depth: int) -> Iterator[Input]:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            extract_file = cast(Callable[[tarfile.TarInfo], IO[bytes]], archive.extractfile)
            members = [
                Member(entry.name.removeprefix("./"), partial(extract_file, entry))
                for entry in archive
                if entry.isfile()
            ]
            yield from self.iter_members(members, depth)


def _list_directory(directory: Path) -> list[Member]:
    """Return every file under `directory`. Raise `OSError` if a part of it cannot be listed."""

    def raise_error(error: OSError) -> None:
        raise error

    members = []
    for parent, _, names in directory.walk(on_error=raise_error, follow_symlinks=True):
        prefix = "".join(f"{part}/" for part in parent.relative_to(directory).parts)
        members += [Member(prefix + name, partial(io.FileIO, f"{parent}/{name}")) for name in names]
    return members


def _decode_zip_paths(entries: Sequence[zipfile.ZipInfo]) -> list[str]:
    """Return the entries' paths. Many programs write them in an undeclared encoding."""
    raw_paths = {
        entry: entry.orig_filename.encode("cp437")
        for entry in entries
        if not entry.flag_bits & _UTF8_NAME_FLAG
    }
    codec = detect_encoding(b"\n".join(raw_paths.values())[:SAMPLE_BYTES])
    paths = (
        raw_paths[entry].decode(codec, ERROR_HANDLER) if entry in raw_paths else entry.filename
        for entry in entries
    )
    return [path.replace("\\", "/") for path in paths]
