# From the checkout: conda env create -f environment.yml && conda activate kpkit
name: kpkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[jupyter]
