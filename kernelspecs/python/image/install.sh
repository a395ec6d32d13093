#!/bin/sh
# requirements.txt pins requirements.in: `uv pip compile --python-version 3.13 requirements.in`.
set -eu

python3 -m venv /opt/python
/opt/python/bin/pip install --quiet --no-cache-dir --no-compile --only-binary :all: \
    --requirement requirements.txt
# In a virtual environment, pip would refuse to install for a user who cannot write to it. So the
# folder stops being one, and the system's Python searches it after what the user and root install.
rm /opt/python/pyvenv.cfg /opt/python/bin/[Aa]ctivate*
echo /opt/python/lib/python3.13/site-packages >/usr/local/lib/python3.13/dist-packages/image.pth
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >/etc/pip.conf
cp rlbidi.py /opt/python/lib/python3.13/site-packages
cp duckdb_cursors.py /opt/python/lib/python3.13/site-packages/duckdb/_cursors.py
printf '\nfrom duckdb import _cursors\n_cursors.add_to(DuckDBPyRelation)\n' \
    >>/opt/python/lib/python3.13/site-packages/duckdb/__init__.py
# The libraries' own tests are half of their source, and no session imports them.
/opt/python/bin/python3 -m compileall -qq -j 0 -x /tests/ /opt/python/lib || true

# Symbola's emoji have empty names, so matplotlib would leave them out of a PDF. Format 3 has no
# names, and matplotlib then makes its own.
/opt/python/bin/python3 - /usr/share/fonts/truetype/ancient-scripts/Symbola_hint.ttf <<'END'
import sys
from fontTools.ttLib import TTFont
font = TTFont(sys.argv[1])
font["post"].formatType = 3.0
font.save(sys.argv[1])
END

# Without this list, each new kernel would spend seconds reading fonts before its first plot.
MPLCONFIGDIR=/opt/python/share/matplotlib /opt/python/bin/python3 -c 'import matplotlib.font_manager'

cp sitecustomize.py /etc/python3.13
/opt/python/bin/python3 -m py_compile /usr/lib/python3.13/sitecustomize.py

gcc -O2 -shared -fPIC -o /usr/local/lib/openssl-getrandom.so getrandom.c
# The wheel of cryptography has an OpenSSL of its own, which reads the first of these files.
install -D -m 644 getrandom.cnf /opt/pyca/cryptography/openssl/openssl.cnf
cat getrandom.cnf >>/etc/ssl/openssl.cnf
