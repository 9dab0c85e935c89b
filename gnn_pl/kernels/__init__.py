"""The compiled CPU kernels that several methods share, and the tools to write more."""
