"""Plain `nn.Module`s, with their kernels beneath them. Nothing here imports Lightning."""
