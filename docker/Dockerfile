# docker build -f docker/Dockerfile -t kbgn .
# The base is any Debian with micromamba on its PATH.
ARG BASE=docker.io/mambaorg/micromamba:2.3.2-debian12-slim
FROM ${BASE}
# cpu is for machines that will never have a GPU.
ARG FLAVOUR=cuda
USER root

# No GPU is visible during a build, so without the override and the pins conda would quietly choose its CPU builds.
COPY environment.yml docker/versions.txt /tmp/build/
RUN cd /tmp/build \
    && sed -e '/- pip:/,$d' environment.yml > conda.yml \
    && sed -i -E "s/- (pytorch|torchvision|detectron2) .*/& ${FLAVOUR}*/; s/detectron2 =/detectron2 /" conda.yml \
    && pins=$(grep -v '^#' versions.txt | paste -sd, -) \
    && echo "pinned_packages: [${pins}, cuda-version=12.9]" > pins.yml \
    && CONDA_OVERRIDE_CUDA=12.9 micromamba create --yes --quiet --rc-file pins.yml --prefix /opt/kbgn --file conda.yml \
    && micromamba clean --all --force-pkgs-dirs --yes \
    && /opt/kbgn/bin/python -c "import torch; from detectron2 import _C; \
assert (torch.version.cuda is not None) == _C.has_cuda() == ('${FLAVOUR}' == 'cuda'), 'not the ${FLAVOUR} build'"

ENV PATH=/opt/kbgn/bin:$PATH
COPY . /tmp/build/source
RUN pip install --no-cache-dir --no-deps simplejpeg==1.9.0 /tmp/build/source \
    && rm -r /tmp/build \
    && useradd --uid 1000 --home-dir /cache --no-create-home kbgn \
    && install -d -m 1777 /cache /data

# Any --user works: the cache is open to all, and USER stands in for a missing passwd entry.
ENV KBGN_DEVICE=cuda HOME=/cache XDG_CACHE_HOME=/cache HF_HOME=/cache/huggingface USER=kbgn
ENV PYTHONNOUSERSITE=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
VOLUME /cache
WORKDIR /data
ENTRYPOINT ["pipeline"]
CMD ["--help"]
