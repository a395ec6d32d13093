"""Runs as each Python process starts. It loads `kernelgate_python.startup`, which says why."""

import sys

if not sys.flags.isolated:
    sys.path.append("/srv/kernelspecs/python")
    try:
        import kernelgate_python.startup  # noqa: F401
    except ImportError:
        # The folder is there only in a sandbox, and not while packages are baked into the image.
        pass
    finally:
        sys.path.pop()
