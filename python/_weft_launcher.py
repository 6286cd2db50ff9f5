"""The `weft` command. It lies outside the package, so that starting it imports next to nothing."""

import os
import signal
import sys
from importlib.machinery import PathFinder


def describe_environment() -> None:
    """Tells Weft which Python has W&B and pip, and where certifi's certificates are."""
    os.environ.setdefault("WEFT_PYTHON", sys.executable)
    # certifi takes longer to import than Weft does to start, so it is only located.
    certifi = PathFinder.find_spec("certifi")
    if certifi and certifi.origin:
        certificates = os.path.join(os.path.dirname(certifi.origin), "cacert.pem")
        os.environ.setdefault("WEFT_FALLBACK_CERTIFICATES", certificates)


def main() -> None:
    describe_environment()
    # Python ignores these, and the binary would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "weft", "weft"), ["weft", *sys.argv[1:]])
