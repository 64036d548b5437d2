"""Working out what the region stage has left to do."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from extractors.errors import UnusableImage, UserError
from extractors.images.files import ImageFiles
from extractors.prefetch import batches_on_threads
from extractors.progress import progress_bar
from extractors.regions.given_boxes import GivenBoxes, ImageBoxes
from extractors.regions.stage import RegionTasks
from extractors.store.index import locations, new_entries
from extractors.store.ledger import Ledger
from extractors.store.shards import file_sha256
from extractors.tables import blocks, find, first_of_each, from_hex, to_hex

log = logging.getLogger(__name__)

LEFT_OUT_ON_PURPOSE = frozenset({"excluded", "not_in_boxes"})
_FILES_PER_HASHING_JOB = 64
_GROUPS_TO_NAME = 5


def excluded_hashes(values: Sequence[str]) -> np.ndarray:
    hashes = []
    for value in values:
        if re.fullmatch("[0-9a-fA-F]{64}", value):
            hashes.append(value)
        elif Path(value).is_file():
            hashes.append(file_sha256(Path(value)))
        else:
            raise UserError(f"--exclude: {value} is neither a file nor a SHA-256 of 64 hex digits. Give one of them.")
    return from_hex(np.array(hashes, "S64"))


class RegionPlan:
    """Making one brings the ledger up to date with the files, in memory. Positions are those of `files`."""

    def __init__(self, ledger: Ledger, files: ImageFiles, boxes: GivenBoxes | None, excluded: np.ndarray) -> None:
        self._ledger, self._files = ledger, files
        table = files.table
        status = {name: table[name] for name in ("mtime", "stamp", "place")}
        self._entries = entries = new_entries(*files.printable_names(), file_size=table["size"], **status)
        self._is_usable = np.ones(len(files), bool)
        self.skipped = Counter[str]()  # This run's files, by cause.

        earlier = find(ledger.entries["place"], entries["place"])
        unknown = self._recall_hashes(earlier)
        ledger.forget(entries["place"])
        self._read_hashes(unknown)
        for position in np.flatnonzero(self._is_usable & (find(excluded, entries["sha256"]) >= 0)).tolist():
            self._skip(position, UnusableImage("excluded", "it was named by --exclude"))
        entries["key"] = entries["sha256"]
        self._boxes = self._match_boxes(boxes) if boxes else None

        current = entries if self._is_usable.all() else entries[self._is_usable]
        if len(ledger.entries):
            ledger.follow_moves(entries[self._is_usable & (earlier < 0)], entries["place"])
        self.absent = len(ledger.entries)  # Files that the store knows, and this run did not scan.
        ledger.add_entries(current)
        _warn_of_identical_files(current)

        waiting = np.flatnonzero(self._is_usable & (ledger.locate(entries["key"])[0] < 0))
        self.todo = waiting[first_of_each(entries["key"][waiting])]  # One file for each picture that has no row.
        self._waiting = waiting[np.argsort(entries["key"][waiting], kind="stable")]
        self._waiting_keys = entries["key"][self._waiting]

    def tasks(self, positions: Sequence[int]) -> RegionTasks:
        boxes = [self._boxes[position] for position in positions] if self._boxes is not None else None
        return RegionTasks(self._files.subset(np.asarray(positions)), self._entries[positions], boxes)

    def region_counts(self, default: int) -> np.ndarray:
        """For each picture to compute."""
        if self._boxes is None:
            return np.full(len(self.todo), default)
        return np.array([len(self._boxes[position].array()) for position in self.todo.tolist()])

    def fail(self, key: bytes, error: UnusableImage) -> None:
        """Lists every file of a picture that could not be computed."""
        wanted = np.array(key, "S32")
        first, end = (self._waiting_keys.searchsorted(wanted, side) for side in ("left", "right"))
        for position in self._waiting[first:end]:
            self._skip(position, error)

    def _skip(self, position: int, error: UnusableImage) -> None:
        source, path = (self._entries[name][position].decode() for name in ("source", "path"))
        self._ledger.skip(source, path, error)
        self._is_usable[position] = False
        self.skipped[error.cause] += 1
        if error.cause == "size_mismatch":
            log.warning("Skipped %s: %s.", path, error.detail)

    def _recall_hashes(self, earlier: np.ndarray) -> np.ndarray:
        """Returns the positions of the files that are new, or may have changed since the ledger saw them."""
        old, is_same = self._ledger.entries, earlier >= 0
        for name in ("file_size", "mtime", "stamp") if len(old) else ():
            is_same &= old[name][earlier] == self._entries[name]
        self._entries["sha256"][is_same] = old["sha256"][earlier[is_same]]
        return np.flatnonzero(~is_same)

    def _read_hashes(self, positions: np.ndarray) -> None:
        def read(some: np.ndarray) -> list[bytes | UnusableImage]:
            results: list[bytes | UnusableImage] = []
            for file in self._files.subset(some):
                try:
                    results.append(file.sha256())
                except UnusableImage as error:
                    results.append(UnusableImage(error.cause, error.detail))  # Without the frames that hold its bytes.
            return results

        jobs = blocks(positions, _FILES_PER_HASHING_JOB)
        results, digests = (
            chain.from_iterable(job for (job,) in batches_on_threads(read, jobs, 1)),
            self._entries["sha256"],
        )
        with progress_bar(len(positions), "file", label="Hashing", delay=2) as bar:
            for position, result in zip(positions, results, strict=True):
                if isinstance(result, UnusableImage):
                    self._skip(position, result)
                else:
                    digests[position] = result
                bar.update()

    def _match_boxes(self, boxes: GivenBoxes) -> dict[int, ImageBoxes]:
        matched, hashes = {}, {}
        digests = to_hex(self._entries["sha256"])
        for position, location in enumerate(locations(self._entries)):
            try:
                if self._is_usable[position]:
                    matched[position], hashes[location] = boxes.of(location), digests[position].decode()
                    self._entries["key"][position] = hashlib.sha256(
                        digests[position] + matched[position].corners
                    ).digest()
            except UnusableImage as error:
                self._skip(position, error)
        boxes.require_one_picture_each(hashes)
        return matched


def _warn_of_identical_files(entries: np.ndarray) -> None:
    first = find(entries["sha256"], entries["sha256"])
    renamed = np.flatnonzero(entries["image_id"][first] != entries["image_id"])
    groups, examples, counts = np.unique(first[renamed], return_index=True, return_counts=True)
    lines = []
    for group in np.argsort(-counts, kind="stable")[:_GROUPS_TO_NAME]:
        pair = entries[[groups[group], renamed[examples[group]]]]
        names = " and ".join(path.decode() for path in pair["path"])
        lines.append(f"  {counts[group] + 1} files, such as {names}: {to_hex(pair['sha256'])[0].decode()}")
    if lines:
        log.warning(
            '%d group(s) of identical files have different ids. If one is a site\'s "photo removed" notice, '
            "leave it out with --exclude SHA256.\n%s",
            len(groups),
            "\n".join(lines),
        )
