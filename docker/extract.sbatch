#!/bin/bash
# All of one node's GPUs, through Apptainer. Build the image first:
#   apptainer build kbgn.sif docker-daemon://kbgn:latest
# A job that is pre-empted is queued again, and then resumes.
#SBATCH --gpus-per-node=4 --cpus-per-task=32 --mem=64G --time=4:00:00 --requeue
set -euo pipefail
mkdir -p cache
exec apptainer run --nv --bind "$PWD:/data,$PWD/cache:/cache" --pwd /data kbgn.sif extract --images coco --out features
