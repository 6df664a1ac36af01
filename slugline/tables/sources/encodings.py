"""Choosing the encoding of a source, and decoding it as a browser would."""

import codecs
import re
from collections.abc import Iterable
from functools import lru_cache

from slugline.errors import SluglineError

ERROR_HANDLER = "slugline"
"""The `errors` argument for decoding. It turns undecodable bytes into `UNDECODABLE`."""
UNDECODABLE = "\udcff"
MIN_CONFIDENCE = 0.01
# A few accented letters fit every Latin code page almost equally, and this one is the commonest.
CONFIDENCE_WEIGHTS = {"cp1252": 1.25}
MAX_GARBLED_FRACTION = 0.25
MULTIBYTE_CODECS = frozenset({"cp932", "cp949", "cp950", "euc_jis_2004", "euc_jp", "gb18030"})
# Files that claim the key's encoding use characters that only the value's has.
SUPERSETS = {
    "ascii": "cp1252",
    "big5": "cp950",
    "big5hkscs": "cp950",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "shift_jis": "cp932",
}
_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_GARBLED_LETTER = re.compile(
    # Mac Roman read as cp1252 has capitals and symbols inside words, as in "CafŽ" and "ItÕs".
    "[a-z][ŠŒŽŸÀ-ÖØ-Þ‡ˆ‰‹˜]|[A-Za-z][ŠŒŽŸÀ-ÖØ-Þ‡ˆ‰‹˜](?=[a-z])"
    # A multibyte encoding has runs of them, as in "ÌåÓý". Guillemets are left out.
    "|[¡-ª¬-º¼-ÿ](?=[¡-ª¬-º¼-ÿ]{2})"
)
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)""")


@lru_cache(maxsize=64)
def find_codec(name: str) -> str | None:
    """Return the codec that decodes the encoding `name`, or None if it is not a text encoding."""
    try:
        b"\0\0\0\0".decode(name, ERROR_HANDLER)
    except (LookupError, ValueError):
        return None
    codec = codecs.lookup(name).name
    return SUPERSETS.get(codec, codec)


def find_xml_encoding(data: bytes) -> str | None:
    """Return the encoding that the XML declaration at the start of `data` names, if any."""
    match = _XML_DECLARATION.match(data)
    return match[1].decode() if match else None


def detect_encoding(data: bytes, declared_names: Iterable[str | None] = ()) -> str:
    """Return the codec for `data`: UTF-8 or a declared encoding if it fits, or else chardet's.

    Raise `SluglineError` if no encoding is likely, or if the likeliest garbles the text.
    """
    is_wide = data.startswith(_BYTE_ORDER_MARKS) or data.count(0) > len(data) / 4
    if not is_wide and b"\x1b$" not in data:  # UTF-16 and ISO 2022 can pass for ASCII.
        declared_codecs = filter(None, map(find_codec, filter(None, declared_names)))
        # Web servers declare Latin-1 by default, and any bytes fit it.
        for codec in sorted(["utf-8", *declared_codecs], key=lambda codec: codec == "cp1252"):
            if not codec.startswith(("utf-16", "utf-32")) and _fits_encoding(data, codec):
                return codec

    detected_codec = _run_chardet(data)
    if detected_codec != "gb18030" and b"\x80" in data and _is_gbk_with_euro_sign(data):
        return "gb18030"
    if detected_codec is None:
        raise SluglineError(
            "It is not text, or its encoding is unclear. Name the encoding with --encoding."
        )
    if detected_codec == "cp1252" and _is_garbled_in_cp1252(data):
        # Many ASCII lines outweigh a few that are Chinese, Japanese or Korean.
        detected_codec = _run_chardet(_remove_ascii_lines(data))
        if detected_codec is None or detected_codec not in MULTIBYTE_CODECS:
            raise SluglineError(
                "Its encoding is unclear. Name it with --encoding, such as mac_roman or cp1252."
            )
    return detected_codec


def _run_chardet(data: bytes) -> str | None:
    """Return the codec of the encoding that chardet finds likeliest, or None if none is likely."""
    import chardet

    weighted_confidences = {
        match["encoding"]: match["confidence"] * CONFIDENCE_WEIGHTS.get(match["encoding"], 1)
        for match in chardet.detect_all(
            data, ignore_threshold=True, prefer_superset=True, compat_names=False
        )
        if match["encoding"] and match["confidence"] >= MIN_CONFIDENCE
    }
    name = max(weighted_confidences, key=weighted_confidences.__getitem__, default=None)
    return find_codec(name) if name else None


def _remove_ascii_lines(data: bytes) -> bytes:
    return b"\n".join(line for line in data.splitlines() if not line.isascii())


def _is_gbk_with_euro_sign(data: bytes) -> bool:
    """Return whether `data` is GBK apart from Windows' euro sign, which chardet rejects."""
    text = data.decode("gb18030", ERROR_HANDLER).removesuffix(UNDECODABLE)  # A sample may be cut.
    if UNDECODABLE in text or "€" not in text:
        return False
    return _run_chardet(_remove_ascii_lines(text.replace("€", "").encode("gb18030"))) == "gb18030"


def _is_garbled_in_cp1252(data: bytes) -> bool:
    """Return whether too many of the non-ASCII characters of `data` are implausible in cp1252."""
    text = data.decode("cp1252", ERROR_HANDLER)
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    return len(_GARBLED_LETTER.findall(text)) > MAX_GARBLED_FRACTION * non_ascii_count


def _fits_encoding(data: bytes, codec: str) -> bool:
    """Return whether most of the non-ASCII characters of `data` are valid in `codec`."""
    text = data.decode(codec, ERROR_HANDLER)
    if UNDECODABLE not in text:
        return True
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    return text.count(UNDECODABLE) < non_ascii_count / 2


def _decode_invalid_bytes(error: UnicodeError) -> tuple[str, int]:
    """Decode the characters that browsers know and Python's codec lacks, and mark the others."""
    if not isinstance(error, UnicodeDecodeError):
        raise error
    pair = error.object[error.start : error.start + 2]
    if error.encoding == "gb18030" and pair.startswith(b"\x80"):
        return "€", error.start + 1
    if error.encoding == "cp950" and (text := pair.decode("big5hkscs", "ignore"))[:1] > "\x7f":
        return text, error.start + 2
    return UNDECODABLE, error.end


codecs.register_error(ERROR_HANDLER, _decode_invalid_bytes)
