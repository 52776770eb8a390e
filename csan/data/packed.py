"""Archives and binary tables, which csan recognises only to say what to do with them."""

ARCHIVE_ENDINGS = (".tar", ".tgz", ".gz", ".zip", ".7z", ".rar")
HEAD_BYTES = 512
ZIP = b"PK\x03\x04"
_UNPACK = "Unpack it, and give csan what it holds"
_SIGNATURES = (
    (257, b"ustar", f"a tar archive. {_UNPACK}"),
    (0, ZIP, f"a zip archive. {_UNPACK}"),
    (0, (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a"), f"compressed. {_UNPACK}"),
    (
        0,
        b"PAR1\x15",
        "a Parquet file. Convert it to JSON lines: "
        'pandas.read_parquet(FILE).to_json("captions.jsonl", orient="records", lines=True)',
    ),
    (0, b"\xd0\xcf\x11\xe0", "an old or password-protected Office file. Save it as .xlsx or CSV UTF-8"),
)


def packed_as(head: bytes) -> str | None:
    """What a file that starts so is, and the remedy: the end of a sentence that begins "It is"."""
    return next((what for offset, signature, what in _SIGNATURES if head.startswith(signature, offset)), None)
