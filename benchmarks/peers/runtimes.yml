channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch=*=cpu*
  - numpy
  - shapely
  - pip
  - pip:
      - onnx
      - onnxruntime==1.26.0
      - openvino==2026.5.1
