channels: [conda-forge]
variables:
  # It compiles against the torch that it runs with. pip reads 0 as "no isolation".
  PIP_NO_BUILD_ISOLATION: "0"
dependencies:
  - python=3.10
  # Later builds move the headers to where its setup.py does not look.
  - pytorch=2.4.*=cpu*
  - numpy
  - ninja
  - packaging
  - setuptools
  - wheel
  - pip
  - pip:
      - torch-ms-deform-attn==0.1.1
