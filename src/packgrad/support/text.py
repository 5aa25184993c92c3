"""Which encoding a user's text is in."""

_ENCODINGS = ["utf_8", "cp1252", "utf_32", "utf_32_le", "utf_32_be"]
_ENCODINGS += ["utf_16", "utf_16_le", "utf_16_be"]


def encoding_of(content: bytes) -> str:
    """The first that gives text. A damaged file gets one too, so that reading finds the fault.

    The library would rank them by how much the text is like prose, which a table is not.
    """
    from charset_normalizer import from_bytes, utils

    found = [match.encoding for match in from_bytes(content, cp_isolation=_ENCODINGS, threshold=1)]
    marked, _ = utils.identify_sig_or_bom(content)
    return min(found, key=_ENCODINGS.index, default=marked or "utf_8")
