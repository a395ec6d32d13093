#!/bin/sh
# requirements.txt pins requirements.in: `uv pip compile --python-version 3.13 requirements.in`.
set -eu

python3 -m venv /opt/python
/opt/python/bin/pip install --quiet --no-cache-dir --no-compile --only-binary :all: \
    --requirement requirements.txt
# The libraries' own tests are half of their source, and no session imports them.
/opt/python/bin/python3 -m compileall -qq -j 0 -x /tests/ /opt/python/lib || true

# Without this list, each new kernel would spend seconds reading fonts before its first plot.
MPLCONFIGDIR=/opt/python/share/matplotlib /opt/python/bin/python3 -c 'import matplotlib.font_manager'
