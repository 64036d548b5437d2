"""Making a store, looking into it, and exchanging its features."""

from pathlib import Path
from typing import Annotated, Literal

from extractors.errors import UserError
from pipeline.commands import Flags
from workflows.settings import ExtractSettings


def extract(*, settings: Annotated[ExtractSettings | None, Flags] = None) -> None:
    """Turn images and dialogs into a feature store. The same command resumes."""
    from pipeline.reports import describe_extraction
    from workflows import extract as workflow

    settings = settings or ExtractSettings()
    print(describe_extraction(workflow.extract(settings), settings))


def inspect(store: Path, /) -> None:
    """Say what a store holds and what made it."""
    from pipeline.reports import describe_store

    print(describe_store(store))


def verify(store: Path, /) -> None:
    """Check every file of a store against its checksum."""
    from extractors.store.verify import find_damage

    if damage := find_damage(store):
        raise UserError("\n".join(map(str, damage)))
    print(f"{store} is whole.")


def show(
    store: Path,
    /,
    *,
    out: Path = Path("show.html"),
    ids: tuple[str, ...] = (),
    count: int = 12,
    seed: int = 0,
    regions: int = 10,
    images: tuple[Path, ...] = (),
) -> None:
    """Draw some of a store's images with their boxes, labels and relations.

    Parameters
    ----------
    out
        A self-contained page if it ends in .html, and otherwise a folder for PNGs.
    ids
        The images' ids or file names. Default: a sample.
    count
        The sample's size.
    regions
        How many of each image's boxes to draw.
    images
        Where the pictures are, if they have moved or the features were imported.
    """
    from extractors.store.reader import FeatureStore
    from pipeline.pages import show as pages

    pages.show(FeatureStore(store), out, ids=ids, count=count, seed=seed, regions=regions, images=images)
    print(out)


def import_(
    file: Path,
    /,
    *,
    name: str,
    out: Path = Path("features"),
    store_dtype: Literal["float16", "float32"] = "float16",
    class_names: Path | None = None,
    attribute_names: Path | None = None,
) -> None:
    """Add another project's features to a store: any format that `export` writes.

    Parameters
    ----------
    name
        What made the features. Only files of one name share a store, or a run.
    class_names
        A text file with one name per line, for `show`.
    """
    from extractors.exchange.importing import import_features
    from extractors.regions.files import read_names

    given = {"classes": (class_names, "class_names"), "attributes": (attribute_names, "attribute_names")}
    labels = {kind: read_names(path, setting) for kind, (path, setting) in given.items() if path}
    summary = import_features(file, name, out, store_dtype, labels)
    print(f"{summary.stored} images stored in {out} ({summary.new} new rows), {summary.skipped} skipped as all zeros.")


def export(
    store: Path,
    /,
    *,
    format: Literal["bottom-up", "lxmert", "npz", "visdial", "dualvd"],
    out: Path,
    split: str = "train",
) -> None:
    """Write a store's features in another project's format.

    Parameters
    ----------
    format
        bottom-up-attention's or LXMERT's TSV, a folder of .npz files, or the VisDial starter's or DualVD's HDF5.
    split
        The attribute of that name in an HDF5 file.
    """
    from extractors.exchange.exporting import export_features
    from extractors.store.reader import FeatureStore

    print(f"{export_features(FeatureStore(store), format, out, split)} images written to {out}.")
