channels: [conda-forge]
dependencies:
  - mmcv=2.2
  - pytorch=2.10.*=cpu*
