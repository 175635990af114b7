"""Reading and writing image, label and video files."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so that a process that only decodes files starts without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
