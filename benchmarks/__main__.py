"""The speed table: each stage beside its fastest peer, in one run."""

from importlib import import_module

from benchmarks.measure import device_option, print_comparisons

device = device_option()
names = ["regions", "training"] + (["elmo", "edges", "reads", "tsv_import", "startup"] if device == "cpu" else [])
print_comparisons(result for name in names for result in import_module(f"benchmarks.{name}").compare(device))
