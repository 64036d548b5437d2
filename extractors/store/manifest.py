"""manifest.json: the format version and, for each stage, what made it and which shards it has."""

from pathlib import Path
from typing import Any

import msgspec

from extractors.disk import write_atomically
from extractors.errors import UserError

FORMAT = 1
MANIFEST = "manifest.json"

Fingerprint = dict[str, dict[str, Any]]  # Settings by group. Shards that differ in any of them cannot be mixed.


class ShardInfo(msgspec.Struct, frozen=True):
    sha256: str
    bytes: int
    rows: int
    device: str
    precision: str


class Stage(msgspec.Struct):
    fingerprint: Fingerprint
    about: dict[str, Any] = {}  # Facts for readers, such as label names.
    shards: dict[str, ShardInfo] = {}  # By path relative to the store.


class Manifest(msgspec.Struct):
    format: int = FORMAT
    stages: dict[str, Stage] = {}  # By the folder that holds their shards.


class _Version(msgspec.Struct):
    format: int


def read_manifest(store: Path) -> Manifest:
    path = store / MANIFEST
    try:
        text = path.read_bytes()
        require_known_format(msgspec.json.decode(text, type=_Version).format, store)
        manifest = msgspec.json.decode(text, type=Manifest)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(
            f"{store} is not a feature store: it has no {MANIFEST}. `pipeline extract` makes one."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path} is damaged or is not a feature store's ({error}). If this is a store, delete that file and "
            "run `pipeline extract` again, which rebuilds it from the shards."
        ) from None
    for name, stage in manifest.stages.items():
        for shard in stage.shards:
            if name.startswith("/") or ".." in name or shard.rpartition("/")[0] != name:
                raise UserError(f"{path} lists {shard}, which is outside its stage's folder. Restore the file.")
    return manifest


def manifest_or_empty(store: Path) -> Manifest:
    return read_manifest(store) if (store / MANIFEST).exists() else Manifest()


def require_known_format(version: int, where: Path) -> None:
    if version > FORMAT:
        raise UserError(f"{where} has store format {version}, and this version reads up to {FORMAT}. Upgrade kbgn.")


def write_manifest(store: Path, manifest: Manifest) -> None:
    write_atomically(store / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest), indent=1))


def differences(stored: Fingerprint, wanted: Fingerprint) -> list[str]:
    """One line for each setting on which the two disagree."""
    first, second = (
        {name: value for group in side.values() for name, value in group.items()} for side in (stored, wanted)
    )
    return [
        f"  {name}: {first.get(name)} there, {second.get(name)} here"
        for name in first | second
        if first.get(name) != second.get(name)
    ]


def require_same_features(what: str, made_for: dict[str, Any], given: dict[str, Any]) -> None:
    """Features of the same shape from another detector would run without complaint, and score far worse."""
    if lines := differences({"": made_for}, {"": given}):
        raise UserError(
            f"{what} was made with other features than these:\n" + "\n".join(lines) + "\n"
            "Use the same detector, weights and sizes, with a new store if need be."
        )
