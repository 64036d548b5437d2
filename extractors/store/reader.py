"""Reading region features from a store, by image id."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extractors.errors import UserError
from extractors.images.files import join
from extractors.images.ids import image_id as id_of_file
from extractors.images.ids import is_meant, normalised, possible_ids
from extractors.regions.results import PER_REGION
from extractors.store.hdf5 import DamagedFile, open_file, read_column
from extractors.store.index import INDEX, REGIONS
from extractors.store.manifest import Manifest, Stage, read_manifest
from extractors.store.shards import ShardReader
from extractors.store.skipped import read_skipped

_INDEX_COLUMNS = ("image_id", "path", "source", "key", "shard", "row")
_SHARD_COLUMNS = ("key", "sha256", "image_size", "num_regions", "orientation", "truncated")


class ImageNotFound(UserError, KeyError):
    __str__ = UserError.__str__  # KeyError's would put the message in quotes.


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredImage:
    """The arrays are those of `Regions`. Imported features have only the ones that their file had."""

    features: np.ndarray
    boxes: np.ndarray | None = None
    classes: np.ndarray | None = None
    scores: np.ndarray | None = None
    attributes: np.ndarray | None = None
    attribute_scores: np.ndarray | None = None
    grid: np.ndarray | None = None
    image_size: tuple[int, int]  # 0, 0 if an imported file did not give it.
    image_id: str
    path: str  # Relative to `source`, the folder or zip where the file was last seen.
    source: str
    sha256: str
    orientation: int
    truncated: bool

    @property
    def num_regions(self) -> int:
        return len(self.features)


class FeatureStore:
    """A store as it was when opened: `store[image_id]`, or iterate over its image files in order of id.

    It takes no lock and holds no file open, so it can be handed to DataLoader workers, forked or spawned.
    """

    def __init__(self, path: str | os.PathLike[str], manifest: Manifest | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self.manifest = manifest or read_manifest(self.path)
        stage = self.manifest.stages.get(REGIONS, Stage({}))
        self.feature_space = stage.fingerprint.get("feature_space", {})
        self.class_names: list[str] = stage.about.get("classes", [])
        self.attribute_names: list[str] = stage.about.get("attributes", [])
        self._index = {name: np.array([], np.bytes_) for name in _INDEX_COLUMNS}  # Arrays stay shared after a fork.
        self._shard_names: list[str] = []
        self._shards: dict[int, ShardReader] = {}
        if stage.shards:
            with open_file(self.path / INDEX) as file:
                columns = {name: read_column(file, name) for name in _INDEX_COLUMNS}
                self._shard_names = [name.decode() for name in read_column(file, "shards")]
            is_stored = columns["shard"] >= 0
            self._index = {name: column[is_stored] for name, column in columns.items()}

    def __len__(self) -> int:
        return len(self._index["image_id"])

    def __iter__(self) -> Iterator[StoredImage]:
        return map(self.at, range(len(self)))

    def __contains__(self, image_id: int | str) -> bool:
        return bool(self._positions(image_id))

    def __getitem__(self, image_id: int | str) -> StoredImage:
        return self.at(self.position(image_id))

    @property
    def image_ids(self) -> list[str]:
        """One for each position; an id repeats where files share it."""
        return [text.decode() for text in self._index["image_id"].tolist()]

    def by_path(self, path: str | os.PathLike[str]) -> StoredImage:
        """The image whose full path is, or ends with, `path`. This tells apart pictures that share an id."""
        ending = "/" + normalised(os.fspath(path)).lstrip("/")
        candidates = self._positions(id_of_file(ending))
        exact = [at for at in candidates if normalised(self._text("path", at)) == ending[1:]]
        matches = exact or [at for at in candidates if normalised(self.location(at)).endswith(ending)]
        return self.at(self._only_picture(matches, os.fspath(path)))

    def find(self, name: str, *, numbered: bool = False) -> int | None:
        """The position of the image that a dialog means by this id or file name."""
        candidates = (position for image_id in possible_ids(name) for position in self._positions(image_id))
        meant = [position for position in candidates if is_meant(self.location(position), name, numbered=numbered)]
        return self._only_picture(meant, name) if meant else None

    def position(self, image_id: int | str) -> int:
        return self._only_picture(self._positions(image_id), str(image_id))

    def location(self, position: int) -> str:
        return join(self._text("source", position), self._text("path", position))

    def at(self, position: int) -> StoredImage:
        shard, row = self.locate(position)
        arrays = shard.read(row, shard.row_arrays)
        count = shard.columns["num_regions"][row]
        return StoredImage(
            image_id=self._text("image_id", position),
            path=self._text("path", position),
            source=self._text("source", position),
            sha256=shard.columns["sha256"][row].decode(),
            image_size=tuple(shard.columns["image_size"][row].tolist()),
            orientation=int(shard.columns["orientation"][row]),
            truncated=bool(shard.columns["truncated"][row]),
            **{name: array[:count] if name in PER_REGION else array for name, array in arrays.items()},
        )

    def locate(self, position: int) -> tuple[ShardReader, int]:
        number, row = int(self._index["shard"][position]), int(self._index["row"][position])
        if number not in self._shards:
            self._shards[number] = ShardReader(self.path / self._shard_names[number], _SHARD_COLUMNS)
        shard = self._shards[number]
        if row >= len(shard.columns["key"]) or shard.columns["key"][row] != self._index["key"][position]:
            raise DamagedFile(shard.path, "it does not hold the picture that the index expects")
        return shard, row

    def row_key(self, position: int) -> bytes:
        """Names the picture and the very features stored for it, which a rebuilt shard may round differently."""
        shard, row = self.locate(position)
        if "import" in self.feature_space:  # Then the key is already the features' own hash.
            return bytes(shard.columns["key"][row])
        return b"%s-%016x" % (shard.columns["key"][row], shard.row_arrays["features"].hashes[row])

    def padded_regions(self, position: int) -> int:
        return self.locate(position)[0].row_arrays["features"].shape[0]

    def unfinished(self) -> int:
        """How many files an interrupted or running extraction has neither stored nor skipped yet."""
        if not (self.path / INDEX).exists():
            return 0
        with open_file(self.path / INDEX) as file:
            has_no_row = read_column(file, "shard") < 0
            sources, paths = (read_column(file, name)[has_no_row].tolist() for name in ("source", "path"))
        locations = {join(source.decode(), path.decode()) for source, path in zip(sources, paths, strict=True)}
        return len(locations - {skip.location for skip in read_skipped(self.path)})

    def _text(self, column: str, position: int) -> str:
        return bytes(self._index[column][position]).decode()

    def _positions(self, image_id: int | str) -> range:
        ids = self._index["image_id"]
        number = image_id.item() if hasattr(image_id, "item") else image_id  # As a DataLoader's batch gives it.
        text = normalised(str(number)).encode()
        if len(text) > ids.itemsize:  # numpy would widen the whole column to compare.
            return range(0)
        wanted = np.array(text, ids.dtype)
        return range(ids.searchsorted(wanted, "left"), ids.searchsorted(wanted, "right"))

    def _only_picture(self, positions: Iterable[int], asked: str) -> int:
        pictures = {self._index["key"][position]: position for position in reversed(list(positions))}
        if len(pictures) == 1:
            return next(iter(pictures.values()))
        if pictures:
            names = "\n".join(sorted(f"  {self.location(position)}" for position in pictures.values()))
            raise UserError(
                f"{asked!r} names {len(pictures)} different pictures in {self.path}:\n{names}\n"
                "Choose one by its path (in Python, with by_path), or drop the others with `pipeline extract --prune`."
            )
        for skip in read_skipped(self.path):
            if asked in (id_of_file(skip.path), skip.path):
                raise ImageNotFound(f"{skip.location} was skipped as {skip.cause}: {skip.detail}")
        raise ImageNotFound(f"{self.path} has no image {asked!r}. Add it with `pipeline extract`.")
