"""Runs cells through AutoGen's Jupyter executor, and prints what it saw as JSON."""

import asyncio
import json
import sys
from pathlib import Path
from urllib.parse import urlsplit

from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock
from autogen_ext.code_executors.docker_jupyter import DockerJupyterCodeExecutor
from autogen_ext.code_executors.docker_jupyter._jupyter_server import JupyterConnectionInfo


async def main(url, token):
    address = urlsplit(url)
    server = JupyterConnectionInfo(address.hostname, False, address.port, token)
    async with DockerJupyterCodeExecutor(server, timeout=120, output_dir=Path()) as executor:

        async def run(code):
            blocks = [CodeBlock(code, "python")]
            result = await executor.execute_code_blocks(blocks, CancellationToken())
            return [result.exit_code, result.output, [str(f) for f in result.output_files]]

        saw = {
            "result": await run("x = 6 * 7; x"),
            "plot": await run("import matplotlib.pyplot as plt; plt.plot([x]); plt.show()"),
            "long": (await run("print('€' * 2_000_000)"))[1].count("€"),
            "error": await run("1 / 0"),
            "crash": await run("import os; os._exit(7)"),
        }
        await executor.restart()
        saw["restarted"] = await run("'x' in dir()")
    print(json.dumps(saw))


asyncio.run(main(*sys.argv[1:]))
