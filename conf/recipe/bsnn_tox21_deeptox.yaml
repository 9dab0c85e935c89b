defaults:
  - bsnn_tox21
