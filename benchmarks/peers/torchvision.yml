channels: [conda-forge]
dependencies:
  - torchvision=0.28=cpu*
