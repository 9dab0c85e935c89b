defaults:
  - use
  - _self_

output: null # an .onnx file

hydra:
  help:
    header: Write a model as an ONNX graph.
