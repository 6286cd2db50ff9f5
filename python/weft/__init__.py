"""Trains, fine-tunes and runs language models. Keyword arguments are the keys of `weft config`."""

import atexit

from _weft_launcher import describe_environment

from . import _native
from ._model import Model
from ._native import Error
from ._planning import plan, simulate
from ._training import finetune, train

__all__ = ["Error", "Model", "finetune", "plan", "simulate", "train"]
__version__ = _native.version

Error.__module__ = __name__
describe_environment()
atexit.register(_native.close_stores)
