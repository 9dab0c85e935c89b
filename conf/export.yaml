defaults:
  - use
  - _self_

run: null # a run's folder, or its model.ckpt
output: null # an .onnx file
raw: false # read the table's own columns, in place of encoded inputs
threshold: null # adds the output decision: a probability, or a goal such as recall:0.8
positive: null # the class that the threshold is for; of two, a yes or the rarer
network: null # for a network of your own, its class: my_lab.MyNetwork
imports: [] # your own modules that define a task, a column, a scaling or a method

hydra:
  help:
    header: Write a model as an ONNX graph.
