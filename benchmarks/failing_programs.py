"""Programs that fail, each with the words that a model needs in order to mend it.

The programs and their causes are model-written and model-labelled.
"""

from typing import NamedTuple


class Program(NamedTuple):
    name: str
    code: str
    causes: list[str]
    before: str = ""
    """An earlier cell."""
    timeout_s: float = 60


PROGRAMS = {
    "python": [
        Program("typo", "total = 3\nprint(totl)", ["NameError", "line 2: print(totl)"]),
        Program("syntax", "x = 1\nif x > 0\n    print(x)", ["SyntaxError: expected ':'", "line 2"]),
        Program(
            "missing column",
            "import pandas as pd\ndf = pd.DataFrame({'price': [1, 2]})\ndf['cost'].sum()",
            ["KeyError: 'cost'", "line 3: df['cost'].sum()", "df: DataFrame (2, 1)"],
        ),
        Program(
            "bad date",
            "import pandas as pd\npd.to_datetime(['2024-01-31', '2024-02-31'], format='%Y-%m-%d')",
            ["ValueError", "out of range", "line 2: pd.to_datetime"],
        ),
        Program(
            "missing file",
            "import pandas as pd\npd.read_csv('sales.csv')",
            ["FileNotFoundError", "sales.csv", "line 2", "List /mnt/data"],
        ),
        Program(
            "shapes",
            "import numpy as np\na, b = np.ones((3, 4)), np.ones((5, 2))\na @ b",
            ["ValueError", "line 3: a @ b", "a: ndarray (3, 4)", "b: ndarray (5, 2)"],
        ),
        Program(
            "missing module",
            "import tensorflow",
            ["No module named 'tensorflow'", "not installed"],
        ),
        Program(
            "earlier cell",
            "\n\ndef report():\n    return mean([])\nreport()",
            [
                "ZeroDivisionError",
                "at line 4: return mean([])",
                "called from line 5: report()",
                "line 2 of an earlier cell, in mean: return sum(xs) / len(xs)",
            ],
            before="def mean(xs):\n    return sum(xs) / len(xs)",
        ),
        Program(
            "own module",
            "import shop\nshop.first([])",
            ["IndexError", "line 2 of shop.py, in first: return xs[0]"],
            before="%%writefile shop.py\ndef first(xs):\n    return xs[0]",
        ),
        Program(
            "chained",
            "import json\ntry:\n    json.loads('{a: 1}')\nexcept ValueError as error:\n"
            "    wrapped = RuntimeError('bad config')\n    wrapped.add_note('in ' + 'app.json')\n"
            "    raise wrapped from error",
            ["RuntimeError: bad config", "Expecting property name", "note: in app.json"],
        ),
        Program(
            "exception group",
            "import asyncio\nasync def job():\n    int('x')\n"
            "async with asyncio.TaskGroup() as group:\n    group.create_task(job())",
            ["ExceptionGroup", "invalid literal for int()", "int('x')"],
        ),
        Program(
            "recursion",
            "def fall(n):\n    return fall(n - 1)\nfall(3)",
            ["RecursionError", "line 2: return fall(n - 1)"],
        ),
        Program(
            "after a flood",
            "rows = [f'row {n}' for n in range(20000)]\nprint('\\n'.join(rows))\n"
            "assert len(rows) < 100, f'too many: {len(rows)}'",
            ["AssertionError: too many: 20000", "line 3", "row 0\n", "row 19999"],
        ),
        Program(
            "after a progress bar",
            "import sys\nfor n in range(800):\n"
            "    bar = '#' * (n // 20)\n"
            "    sys.stderr.write(f'\\r\\x1b[32m{n // 8}%|{bar:40}| {n}/800\\x1b[0m')\n"
            "{}['epoch']",
            ["KeyError: 'epoch'", "line 5", "799/800"],
        ),
        Program(
            "among repeats",
            "for n in range(1000):\n"
            "    print('disk is full' if n == 500 else 'retrying the write')\n"
            "raise OSError('gave up')",
            ["OSError: gave up", "disk is full"],
        ),
        Program(
            "huge message",
            "raise ValueError(f'unexpected rows {list(range(9000))} in batch {3 + 4}')",
            ["ValueError: unexpected rows", "in batch 7"],
        ),
        Program(
            "child process",
            "import subprocess\n"
            "subprocess.run(['python3', '-c', 'import json; json.loads(\"[1,\")'], check=True)",
            ["CalledProcessError", "JSONDecodeError: Expecting value", "line 2"],
        ),
        Program("prompt", "name = input('name? ')", ["line 1", "Nobody can answer a prompt"]),
        Program(
            "read-only",
            "open('/usr/out.txt', 'w')",
            ["/usr/out.txt", "line 1", "Write in /mnt/data or /tmp"],
        ),
        Program(
            "endless",
            "n = 0\nwhile n < 5: pass",
            ["timeout", "time limit of 3 s", "endless loop"],
            timeout_s=3,
        ),
        Program("exit", "import os\nos._exit(7)", ["crashed", "7", "State "]),
    ],
    "javascript": [
        Program("typo", "const total = 3;\ntotl + 1", ["totl is not defined", "line 2: totl + 1"]),
        Program("syntax", "let a = 1;\nlet b = (2;", ["SyntaxError", "line 2: let b = (2;"]),
        Program(
            "earlier cell",
            "const user = {};\ncity(user)",
            ["TypeError", "reading 'city'", "line 2: city(user)", "of an earlier cell, in city"],
            before="function city(user) {\n  return user.address.city;\n}",
        ),
        Program(
            "missing module",
            "require('left-pad')",
            ["Cannot find module 'left-pad'", "not installed"],
        ),
        Program(
            "missing file",
            "const fs = require('fs');\nfs.readFileSync('sales.csv')",
            ["ENOENT", "sales.csv", "line 2", "List /mnt/data"],
        ),
        Program(
            "chained",
            "try { JSON.parse('{a') } catch (cause) {\n  throw new Error('bad config', {cause}) }",
            ["Error: bad config", "line 2", "caused by SyntaxError"],
        ),
        Program(
            "rejection",
            "async function load() {\n  await null;\n  throw new RangeError('no page');\n}\n"
            "await load()",
            ["RangeError: no page", "line 3"],
        ),
        Program(
            "recursion",
            "function fall(n) {\n  return fall(n - 1);\n}\nfall(3)",
            ["Maximum call stack size exceeded", "fall"],
        ),
        Program(
            "after a flood",
            "for (let n = 0; n < 5000; n++) console.log('row', n);\nnull.length",
            ["TypeError", "line 2: null.length", "row 4999"],
        ),
    ],
}
