"""Takes NAME[=VERSION] and PREFIX, and installs that package of conda-forge without micromamba.

It uses rattler, the conda project's own library, which the `dev` extra brings.
"""

import asyncio
import sys

import rattler


async def install(name: str, prefix: str) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [name], virtual_packages=host)
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
