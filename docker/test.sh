#!/usr/bin/env bash
# Builds the image with no Docker engine, and extracts with it on the CPU. Needs root, buildah, debootstrap, micromamba,
# and Compose (COMPOSE names its command).
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$scratch/storage" --runroot "$scratch/run" "$@"; }

debootstrap --variant=minbase --include=ca-certificates bookworm "$scratch/debian" > /dev/null
cp "$(command -v micromamba)" "$scratch/debian/usr/local/bin/"
# So that the build trusts whatever this machine does.
cp /etc/ssl/certs/ca-certificates.crt "$scratch/debian/etc/ssl/certs/"
base=$(buildah from scratch)
buildah add --quiet "$base" "$scratch/debian" /
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt "$base"
buildah commit --quiet --rm "$base" localhost/base
buildah build --build-arg BASE=localhost/base --build-arg "FLAVOUR=${FLAVOUR:-cuda}" -f docker/Dockerfile -t localhost/kbgn .

data=$scratch/data
install -d -o 1234 "$data"
chmod a+x "$scratch"
cp tests/golden/photo_*.png "$data"
"$python" -c "import sys; from tests.seeded import seeded_checkpoint; seeded_checkpoint('vg', sys.argv[1])" "$data"
container=$(buildah from localhost/kbgn)
test "$(buildah inspect --format '{{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}}' "$container")" = "1000:1000 [pipeline]"
extract() {
    buildah run --user 1234:1234 --volume "$data:/data" "$container" -- pipeline extract --images /data \
        --weights pytorch_model.bin --min-size 320 --max-size 640 --proposals 100 --store-dtype float32 "$@"
}
if ! command -v nvidia-smi > /dev/null; then
    (extract 2>&1 || true) | grep "sees no GPU"
fi
extract --device cpu
"$python" - "$data/features" <<'PYTHON'
import sys
from pipeline import FeatureStore
from tests.regions.test_goldens import PHOTOS, assert_matches_golden
for photo in PHOTOS:
    assert_matches_golden(FeatureStore(sys.argv[1])[f"photo_{photo}"], "vg", photo)
PYTHON
DATA=$data ${COMPOSE:-docker compose} --file docker/compose.yaml --profile run config --quiet
echo "The image matches the goldens, and the Compose file is valid."
