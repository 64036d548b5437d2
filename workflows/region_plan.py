"""Working out what the region stage has left to do."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from extractors.errors import UnusableImage, UserError
from extractors.images.files import ImageFile, printable
from extractors.images.ids import image_id
from extractors.prefetch import batches_on_threads
from extractors.progress import progress_bar
from extractors.regions.given_boxes import GivenBoxes
from extractors.regions.stage import RegionTask
from extractors.store.index import Entry
from extractors.store.ledger import Ledger
from extractors.store.shards import file_sha256

log = logging.getLogger(__name__)

LEFT_OUT_ON_PURPOSE = frozenset({"excluded", "not_in_boxes"})
_FILES_PER_HASHING_JOB = 64
_GROUPS_TO_NAME = 5


@dataclass(frozen=True)
class RegionPlan:
    scanned: set[str]  # The locations of this run's files.
    tasks: list[RegionTask]  # One for each picture that has no row.
    waiting: dict[str, list[Entry]]  # By key: the files that each task stands for.


def excluded_hashes(values: Sequence[str]) -> set[str]:
    hashes = set()
    for value in values:
        if re.fullmatch("[0-9a-fA-F]{64}", value):
            hashes.add(value.lower())
        elif Path(value).is_file():
            hashes.add(file_sha256(Path(value)))
        else:
            raise UserError(f"--exclude: {value} is neither a file nor a SHA-256 of 64 hex digits. Give one of them.")
    return hashes


def plan_regions(ledger: Ledger, files: list[ImageFile], boxes: GivenBoxes | None, excluded: set[str]) -> RegionPlan:
    """Brings the ledger up to date with the files, in memory."""
    plan = RegionPlan({file.location for file in files}, [], {})
    arrived, current = [], []
    for file, sha256 in zip(files, _hashes(ledger, files), strict=True):
        location, source, path = file.location, printable(file.source), printable(file.path)
        ledger.skips.pop(location, None)
        was_known = ledger.entries.pop(location, None)
        try:
            if isinstance(sha256, UnusableImage):
                raise sha256
            if sha256 in excluded:
                raise UnusableImage("excluded", "it was named by --exclude")
            its_boxes = boxes.of(location) if boxes else None
        except UnusableImage as error:
            ledger.skip(source, path, error)
            continue
        key = hashlib.sha256(sha256.encode() + its_boxes.corners).hexdigest() if its_boxes else sha256
        entry = ledger.entries[location] = Entry(source, path, sha256, key, file.size, file.mtime, file.stamp)
        current.append(entry)
        if not was_known:
            arrived.append(entry)
        if key not in ledger.rows:
            if key not in plan.waiting:
                plan.tasks.append(RegionTask(file, entry, its_boxes))
            plan.waiting.setdefault(key, []).append(entry)
    if boxes:
        boxes.require_one_picture_each({entry.location: entry.sha256 for entry in current})
    ledger.follow_moves(arrived, plan.scanned)
    _warn_of_identical_files(current)
    return plan


def _hashes(ledger: Ledger, files: list[ImageFile]) -> list[str | UnusableImage]:
    """Each file's SHA-256, read only if the file may have changed since the ledger saw it."""

    def remembered(file: ImageFile) -> str:
        entry = ledger.entries.get(file.location)
        unchanged = entry and (entry.file_size, entry.mtime, entry.stamp) == (file.size, file.mtime, file.stamp)
        return entry.sha256 if entry and unchanged else ""

    def read(position: int) -> str | UnusableImage:
        try:
            return files[position].sha256()
        except UnusableImage as error:
            return UnusableImage(error.cause, error.detail)  # Without its frames, which hold the file's bytes.

    hashes: list[str | UnusableImage] = [remembered(file) for file in files]
    unknown = [position for position, sha256 in enumerate(hashes) if not sha256]
    jobs = (unknown[start : start + _FILES_PER_HASHING_JOB] for start in range(0, len(unknown), _FILES_PER_HASHING_JOB))
    done = batches_on_threads(lambda job: [read(position) for position in job], jobs, 1)
    with progress_bar(len(unknown), "file", label="Hashing", delay=2) as bar:
        for position, sha256 in zip(unknown, chain.from_iterable(job for (job,) in done), strict=True):
            hashes[position] = sha256
            bar.update()
    return hashes


def _warn_of_identical_files(entries: list[Entry]) -> None:
    first_seen: dict[str, Entry] = {}
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        first = first_seen.setdefault(entry.sha256, entry)
        if first is not entry and image_id(first.path) != image_id(entry.path):
            groups[entry.sha256].append(entry)
    if not groups:
        return
    largest = sorted(groups, key=lambda sha256: -len(groups[sha256]))[:_GROUPS_TO_NAME]
    lines = [
        f"  {len(groups[h]) + 1} files, such as {first_seen[h].path} and {groups[h][0].path}: {h}" for h in largest
    ]
    log.warning(
        '%d group(s) of identical files have different ids. If one is a site\'s "photo removed" notice, '
        "leave it out with --exclude SHA256.\n%s",
        len(groups),
        "\n".join(lines),
    )
