"""Files of models, evidence and cases, and converters for other libraries' models."""

import lazy_loader

# Tables need pandas, which is slow to import, and loading a model does not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
