channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch=2.10.*=cpu*
  - numpy
  - scipy
  - pip
  - pip:
      - spconv==2.3.8
      - fpsample
