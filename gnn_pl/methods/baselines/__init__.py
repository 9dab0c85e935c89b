"""The usual networks that the methods are compared with: MLPs and convolutional networks."""
