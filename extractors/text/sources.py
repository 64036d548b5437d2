"""Where word vectors come from: a published name, the user's own files, or nowhere."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from extractors.addresses import ADDRESSES, ELMO_MODELS, GLOVE_RELEASES
from extractors.downloads import cached, fetch
from extractors.errors import UserError
from extractors.store.shards import file_sha256
from extractors.text.elmo_files import ElmoFiles
from extractors.text.glove import GloveFile
from extractors.text.settings import AUTO, NONE

_GLOVE_ADVICE = "Give a local file with --glove FILE, or learn that embedding from scratch with --glove none."
_ELMO_ADVICE = "Give a local folder with --elmo FOLDER, or leave ELMo out with --elmo none."


@dataclass(frozen=True)
class GloveSource:
    given: str  # As the flag would name it from any folder.
    identity: str  # A published name, "none", or the file's SHA-256.

    @classmethod
    def of(cls, value: str) -> "GloveSource":
        name = "6B.300d" if value == AUTO else value.removeprefix("glove.")
        name = f"{name}.300d" if f"{name}.300d" in GLOVE_RELEASES else name
        if name == NONE or name in GLOVE_RELEASES:
            return cls(name, name)
        path = Path(value).expanduser().absolute()
        if not path.is_file():
            names = ", ".join(GLOVE_RELEASES)
            raise UserError(f"--glove: there is no file {path}. Give a file, none, or one of {names}.")
        return cls(str(path), file_sha256(path))

    def needs_download(self) -> bool:
        return self.given in GLOVE_RELEASES and not cached(ADDRESSES[GLOVE_RELEASES[self.given]])

    def file(self) -> GloveFile | None:
        if self.given in GLOVE_RELEASES:
            return GloveFile(fetch(GLOVE_RELEASES[self.given], advice=_GLOVE_ADVICE), self.given.rpartition(".")[2])
        return None if self.given == NONE else GloveFile(Path(self.given))


@dataclass(frozen=True)
class ElmoSource:
    given: str
    identity: str

    @classmethod
    def of(cls, value: str) -> "ElmoSource":
        name = "original" if value == AUTO else value
        name = next((short for short, full in ELMO_MODELS.items() if full == name), name)
        if name == NONE or name in ELMO_MODELS:
            return cls(name, name)
        folder = Path(value).expanduser().absolute()
        files = _elmo_in(folder)
        both = file_sha256(files.weights) + repr(files.read_options())
        return cls(str(folder), hashlib.sha256(both.encode()).hexdigest())

    def needs_download(self) -> bool:
        return self.given in ELMO_MODELS and not cached(ADDRESSES[f"elmo-{self.given}"])

    def files(self) -> ElmoFiles | None:
        if self.given in ELMO_MODELS:
            return ElmoFiles(*(fetch(f"elmo-{self.given}{part}", advice=_ELMO_ADVICE) for part in ("-options", "")))
        return None if self.given == NONE else _elmo_in(Path(self.given))


def _elmo_in(folder: Path) -> ElmoFiles:
    options = list(folder.glob("[!.]*options.json")) + list(folder.glob("options.json"))
    weights = [path for path in folder.glob("[!.]*") if path.suffix in (".hdf5", ".h5")]
    weights = [path for path in weights if "weights" in path.name] or weights
    if len(options) != 1 or len(weights) != 1:
        raise UserError(
            f"--elmo: {folder} is not a folder with one *options.json and one *weights.hdf5. "
            f"Give such a folder, none, or one of {', '.join(ELMO_MODELS)}."
        )
    return ElmoFiles(options[0], weights[0])
