defaults:
  - use
  - _self_

run: null # a run's folder, or its model.ckpt
output: null # an .onnx file

hydra:
  help:
    header: Write a model as an ONNX graph.
