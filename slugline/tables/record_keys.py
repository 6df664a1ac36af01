"""Finding the text, body and publisher of a JSON record, in a file or on a Kafka topic."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

from slugline.tables.columns.names import PUBLISHER_NAMES, TEXT_NAMES, normalize_name, rank_names
from slugline.tables.json_paths import get_value_at_path
from slugline_schemas.messages import BODY_FIELDS, MAX_BODY_CHARS

MAX_PUBLISHER_CHARS = 200


class HeadlineLookup:
    """Finds the text, body and publisher of a JSON record, for files and Kafka records alike.

    `text_field` and `body_field` are keys or dotted paths. If one is None, the recognized names
    are tried in order of preference.
    """

    def __init__(self, text_field: str | None = None, body_field: str | None = None) -> None:
        self._text_field = text_field
        self._body_field = body_field
        self._get_candidate_paths = lru_cache(maxsize=64)(self.find_candidate_paths)

    def extract_fields(self, fields: dict[str, Any]) -> tuple[str | None, str | None, str | None]:
        """Return `(text, body, publisher)`. All are None if the record has no text. Never raises.

        The text is the first candidate that is not blank. The body is cut to `MAX_BODY_CHARS`.
        """
        text_paths, body_paths, publisher_paths = self._get_candidate_paths(tuple(fields))
        for text_path in text_paths:
            text = fields.get(text_path) or get_value_at_path(fields, text_path)
            if type(text) is list:
                text = _get_main_headline(text)
            if type(text) is str and text and not text.isspace():
                break
        else:
            return None, None, None
        body = publisher = None
        for path in body_paths:
            value = get_value_at_path(fields, path)
            if type(value) is str and value and value != text:
                body = value[:MAX_BODY_CHARS]
                break
        for path in publisher_paths:
            if publisher := parse_publisher(fields[path]):
                break
        return text, body, publisher

    def extract_columns(
        self, documents: Sequence[dict[str, Any]]
    ) -> tuple[list[Any], list[str | None], list[str | None]]:
        """Return the texts, bodies and publishers that `extract_fields` gives for `documents`.

        If the documents have one text key and no body, this works a column at a time.
        """
        keys = tuple(sorted(set[str]().union(*documents)))
        text_paths, body_paths, publisher_paths = self._get_candidate_paths(keys)
        if len(text_paths) == 1 and not body_paths and len(publisher_paths) <= 1:
            texts: list[Any] = list(map(dict.get, documents, repeat(text_paths[0])))
            if set(map(type, texts)) == {str} and all(texts) and not any(map(str.isspace, texts)):
                publishers: list[str | None] = [None] * len(texts)
                for path in publisher_paths:
                    publishers = [parse_publisher(fields.get(path)) for fields in documents]
                return texts, [None] * len(texts), publishers
        rows = list(map(self.extract_fields, documents))
        return [row[0] for row in rows], [row[1] for row in rows], [row[2] for row in rows]

    def find_candidate_paths(self, keys: tuple[str, ...]) -> tuple[list[str], ...]:
        """Return the paths to try for the text, body and publisher of a record with `keys`."""
        text_paths = find_keys(keys, self._text_field, TEXT_NAMES)
        if self._text_field is None:
            # In IPTC's ninjs, which requires `uri`, the `title` is a slug for editors.
            preferred_keys = ("headlines", "headline") if "uri" in keys else ("headlines",)
            text_paths.sort(key=lambda key: key not in preferred_keys)
        body_paths = find_keys(keys, self._body_field, BODY_FIELDS)
        if len(text_paths) == 1:
            body_paths = [path for path in body_paths if path not in text_paths]
        return text_paths, body_paths, find_keys(keys, None, PUBLISHER_NAMES)


def find_keys(keys: Sequence[str], requested: str | None, known_names: Sequence[str]) -> list[str]:
    """Return the `keys` that match `requested`, or if it is None `known_names`, the best first.

    `requested` is a key, a dotted path, or a key's number from 1.
    """
    if not requested:
        return [keys[index] for _, index in rank_names(keys, known_names)]
    if requested in keys or "." in requested:
        return [requested]
    if requested.isdecimal():
        return list(keys[int(requested) - 1 : int(requested)])
    return [key for key in keys if normalize_name(key) == normalize_name(requested)]


def parse_publisher(value: Any) -> str | None:
    """Return the name in a publisher field, which is a string or an object with a name."""
    if type(value) is dict:
        value = value.get("name") or value.get("title")
    if type(value) is str and len(value) <= MAX_PUBLISHER_CHARS:
        return value.strip() or None
    return None


def _get_main_headline(headlines: list[Any]) -> Any:
    """Return the value of the main entry of a ninjs `headlines` list, or else of the first."""
    entries = [entry for entry in headlines if isinstance(entry, dict)]
    main_entries = [entry for entry in entries if str(entry.get("role")).endswith("main")]
    return (main_entries or entries or [{}])[0].get("value")
