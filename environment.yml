# conda picks a CUDA build where it sees an NVIDIA driver, and a CPU build elsewhere.
# On a login node with no GPU, set CONDA_OVERRIDE_CUDA=12.9 to get the CUDA one.
name: kbgn
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - pytorch >=2.10
  - torchvision >=0.25
  - detectron2 =0.6
  - cryptography >=42
  - cyclopts >=4
  - dask-jobqueue >=0.9
  - distributed >=2025.1
  - faiss-cpu >=1.9
  - filelock >=3.24
  - h5py >=3.12
  - huggingface_hub >=1
  - jinja2 >=3.1
  - msgspec >=0.19
  - numpy >=2.2
  - pillow >=11.3
  - platformdirs >=4
  - psutil >=6
  - pybase64 >=1.4
  - python-xxhash >=3.4
  - requests >=2.32
  - scikit-image >=0.24
  - spacy >=3.8
  - tensorboard >=2.18
  - timm >=1
  - tqdm >=4.66
  - transformers >=5
  - urllib3 >=2
  - pip
  - pip:
      - --editable .  # This also brings simplejpeg, which conda-forge does not have.
