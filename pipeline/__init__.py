"""The public Python names. Each is imported on first use, which keeps the command line quick to start."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from extractors.errors import UserError
    from extractors.relations.stored import StoredEdges
    from extractors.store.dataset import RegionDataset
    from extractors.store.reader import FeatureStore
    from pipeline.api import (
        candidates,
        chat,
        evaluate,
        explain,
        extract,
        load_detector,
        load_elmo,
        score,
        train,
        train_relations,
    )

__all__ = [
    "FeatureStore",
    "RegionDataset",
    "StoredEdges",
    "UserError",
    "candidates",
    "chat",
    "evaluate",
    "explain",
    "extract",
    "load_detector",
    "load_elmo",
    "score",
    "train",
    "train_relations",
]
_MODULES = {
    "FeatureStore": "extractors.store.reader",
    "RegionDataset": "extractors.store.dataset",
    "StoredEdges": "extractors.relations.stored",
    "UserError": "extractors.errors",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, "pipeline.api")), name)
