"""Finding the picture that a stored row describes, in order to show it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from PIL import Image

from extractors.errors import UserError
from extractors.images.decode import DecodeOptions, decode
from extractors.images.files import ImageFile
from extractors.images.ids import IMPORTED, image_id
from extractors.images.scan import scan
from extractors.store.reader import FeatureStore, StoredImage


class Originals:
    """Looks among `sources`, and then where the file was last seen. A file that has changed is never shown."""

    def __init__(self, store: FeatureStore, sources: Sequence[Path], side: int) -> None:
        ignores = store.feature_space.get("ignore_orientation", False)
        self._options = DecodeOptions(ignore_orientation=ignores, keep_truncated=True, shrink_to=side)
        self._side, self._files_in = side, cache(_by_id)
        self._given = _by_id(*sources) if sources else {}

    def picture(self, image: StoredImage) -> tuple[Image.Image, tuple[int, int]] | None:
        """Shrunk to fit the side, and its full size."""
        for file in self._candidates(image):
            with suppress(UserError):
                if image.source.startswith(IMPORTED) or file.sha256().hex() == image.sha256:
                    picture = decode(file.read(), file.path, self._options)
                    picture.image.thumbnail((self._side, self._side))
                    return picture.image, picture.size
        return None

    def _candidates(self, image: StoredImage) -> Iterator[ImageFile]:
        given = self._given.get(image.image_id, [])
        if image.source.startswith(IMPORTED):  # There is no hash to check, so its id must fit one file alone.
            yield from given if len(given) == 1 else ()
            return
        yield from given
        source = Path(image.source)
        with suppress(UserError):
            yield from self._files_in(source if source.is_file() else source / image.path).get(image.image_id, [])


def _by_id(*sources: Path) -> dict[str, list[ImageFile]]:
    files = defaultdict(list)
    for file in scan(sources):
        files[image_id(file.path)].append(file)
    return files
