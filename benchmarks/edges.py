"""The relationship encoder's per-region form beside the per-pair one, forward and backward, on 15 images."""

from types import SimpleNamespace

from benchmarks.generated import full_size_row
from benchmarks.measure import Comparison, count_flops, print_comparisons, seconds
from extractors.relations.encoder import RelationEncoder
from extractors.relations.inputs import RegionShape, region_batch
from tests.reference.relations import plain_edges


def compare(_device):
    regions = region_batch([SimpleNamespace(**full_size_row(seed), image_size=(600, 600)) for seed in range(15)])
    encoder = RelationEncoder(RegionShape(2048, 1024, True), 512)

    def ours():
        encoder(regions)[0].square().sum().backward()

    theirs = seconds(lambda: plain_edges(encoder, regions).square().sum().backward(), 3)
    yield Comparison(
        "Relationship encoder, 15 images", "per-pair form", theirs, seconds(ours, 3), flops=count_flops(ours)
    )


if __name__ == "__main__":
    print_comparisons(compare("cpu"))
