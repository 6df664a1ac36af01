"""Choosing what to read among the files of a directory or an archive."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO, NamedTuple

from slugline.errors import SluglineError
from slugline.tables.content import Record
from slugline.tables.rows import SkippedRow
from slugline.tables.sources.encodings import ERROR_HANDLER, detect_encoding
from slugline.tables.sources.source import BYTE_ORDER_MARK, SAMPLE_BYTES, require_codec

MAX_LISTED_NAMES = 12
ENCODING_SAMPLE_FILES = 100
_IGNORED_PATH = re.compile(
    r"(?i)(^|/)(\.|__MACOSX/|_SUCCESS$|~\$|(readme|licen[cs]e)[^/]*$|thumbs\.db$|desktop\.ini$)"
)
_DOCUMENT_NAME = re.compile(r"(?i)([^.]*|.*\.(txt|text|[0-9]+))")
_CLASS_FILE_NAME = re.compile(r"(?i)(class(es)?|labels?)\.txt")


class Member(NamedTuple):
    """A file in a directory or an archive. `path` is relative, and separated by `/`."""

    path: str
    open: Callable[[], IO[bytes]]


class Selection(NamedTuple):
    """The members to read. Either each holds one text, or each is a part of one table."""

    members: list[Member]
    is_one_text_per_file: bool


def select_members(members: Sequence[Member], requested_name: str | None) -> Selection:
    """Return the members that hold the data, among those that match `requested_name` if any do.

    `requested_name` is the path, name or stem of a file, or a directory. Raise `SluglineError` if
    there is no data, or if several files or directories could be meant.
    """
    candidates = [member for member in members if not _IGNORED_PATH.search(member.path)]
    candidates.sort(key=lambda member: member.path)
    if requested_name:
        pattern = re.compile(rf"(?i)(^|/){re.escape(requested_name.strip('/'))}(/|(\.[^/]*)?$)")
        candidates = [member for member in candidates if pattern.search(member.path)] or candidates
    if not candidates:
        raise SluglineError("It holds no data file.")
    candidates = _remove_common_directories(candidates)
    nested_members = [member for member in candidates if "/" in member.path]
    documents = [member for member in nested_members if _is_document(member)]
    if len(documents) > len(nested_members) / 2:
        nested_members = _remove_common_directories(nested_members)
        if all(member.path.count("/") == 1 for member in nested_members):
            return Selection(nested_members, is_one_text_per_file=True)
    else:
        candidates = [
            member for member in candidates if not _CLASS_FILE_NAME.fullmatch(member.path)
        ] or candidates
        tables = [member for member in candidates if not _is_document(member)]
        files = tables or candidates
        if len({re.sub("[0-9]+", "", member.path) for member in files}) == 1:
            return Selection(files, is_one_text_per_file=not tables and len(files) > 1)
    names = list(dict.fromkeys(member.path.partition("/")[0] for member in candidates))
    if len(names) == 1:
        names = [member.path for member in candidates]
    listing = ", ".join(map(repr, names[:MAX_LISTED_NAMES]))
    raise SluglineError(f"It holds {listing}. Choose one with --sheet.")


def iter_document_records(
    members: Sequence[Member], encoding: str | None
) -> Iterator[Record | SkippedRow]:
    """Yield a record for each file: its first line as the title, and its directory as the label."""
    requested_codec = require_codec(encoding)
    common_codec = None
    # A single short file is too little to detect an encoding from.
    sampled_members = members[:: max(1, len(members) // ENCODING_SAMPLE_FILES)]
    with suppress(SluglineError):
        sample = b"\n".join(_read_member(member)[:4096] for member in sampled_members)
        common_codec = detect_encoding(sample)
    for number, member in enumerate(members, start=1):
        if not _is_document(member):
            yield SkippedRow(number, f"{member.path!r} is not a text file")
            continue
        data = _read_member(member)
        try:
            codec = requested_codec or detect_encoding(data, [common_codec])
            text = data.decode(codec, ERROR_HANDLER).removeprefix(BYTE_ORDER_MARK).strip()
        except SluglineError:
            yield SkippedRow(number, f"the encoding of {member.path!r} is unclear (see --encoding)")
            continue
        if not text:
            yield SkippedRow(number, f"{member.path!r} is empty")
            continue
        title, *body = re.split(r"[\r\n]+", text, maxsplit=1)
        fields = {
            "id": member.path,
            "title": title.strip(),
            "label": member.path.rpartition("/")[0],
        }
        yield Record(number, fields | {"body": body[0]} if body else fields)


def _read_member(member: Member) -> bytes:
    """Return the start of a file, which is longer than any model reads."""
    with member.open() as file:
        return file.read(SAMPLE_BYTES)


def _is_document(member: Member) -> bool:
    return bool(_DOCUMENT_NAME.fullmatch(member.path.rpartition("/")[2]))


def _remove_common_directories(members: list[Member]) -> list[Member]:
    """Return the sorted `members` with paths relative to the deepest directory that holds all."""
    for directory in PurePosixPath(members[0].path).parents:
        prefix = f"{directory}/"
        if members[-1].path.startswith(prefix):
            return [Member(member.path.removeprefix(prefix), member.open) for member in members]
    return members
