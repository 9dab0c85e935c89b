"""Learn a network's wiring from data before training any weight.

The public API is the names in `__init__.pyi`. Each is imported on first use, so that `--help` stays
quick and predicting does without Lightning.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
