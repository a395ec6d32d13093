"""The Python kernel: ipykernel, changed so that a cell behaves as the same code in a script.

It also bounds output without losing any, and sends the additions to the Jupyter protocol that
kernelspecs/README.md lists. `app.py` puts it together, and `kernel.py` handles the requests.
"""
