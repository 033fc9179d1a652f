"""The file `model.json`, which names a model's current checkpoint and its files' checksums."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

FORMAT, VERSION = "fastrec model", 3
MANIFEST = "model.json"
SAVE_NAME = re.compile(r"fastrec-save-(\d+)")
_FILE_NAME = re.compile(r"[a-z]+\.(json|safetensors)")


class ModelError(ValueError):
    """A model cannot be loaded or saved. The message says why."""


@dataclass(frozen=True)
class Manifest:
    """`save` is the name of the checkpoint's subfolder, and `checksums` has its files' SHA-256.

    Both are empty if the format version is newer than this code knows.
    """

    save: str
    checksums: dict[str, str]
    version: int = VERSION

    @classmethod
    def parse(cls, text: bytes | str | None) -> "Manifest | None":
        """Returns None for anything that fastrec did not write."""
        try:
            fields = json.loads(text or "")
            if fields["format"] != FORMAT or fields["version"] < 1:
                return None
            if fields["version"] > VERSION:
                return cls("", {}, fields["version"])
            save, checksums = fields["save"], dict(fields["sha256"])
            names_are_valid = SAVE_NAME.fullmatch(save) and all(
                map(_FILE_NAME.fullmatch, checksums)
            )
        except (ValueError, LookupError, TypeError):
            return None
        if not names_are_valid or "config.json" not in checksums:
            return None
        return cls(save, checksums, fields["version"])

    def text(self) -> str:
        fields = {"version": self.version, "save": self.save, "sha256": self.checksums}
        return json.dumps({"format": FORMAT} | fields, indent=2)


def manifest_bytes(folder: Path) -> bytes | None:
    """Returns the content of the folder's `model.json`, if it has one."""
    return (folder / MANIFEST).read_bytes() if (folder / MANIFEST).is_file() else None


def read_manifest(folder: Path) -> Manifest | None:
    """Returns the folder's manifest, if it has one that fastrec wrote."""
    return Manifest.parse(manifest_bytes(folder))


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
