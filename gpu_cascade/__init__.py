"""Find where a cascade started. The public names are listed in `__init__.pyi`."""

import lazy_loader

__version__ = "0.1.0"

# Each name loads on first use, so that the command starts without importing torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
