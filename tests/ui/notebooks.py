"""Notebook files for the tests."""

import json

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def code(source, *outputs, **fields):
    cell = {"cell_type": "code", "execution_count": None, "metadata": {}, "source": source}
    return {**cell, "outputs": list(outputs), **fields}


def markdown(source, **fields):
    return {"cell_type": "markdown", "metadata": {}, "source": source, **fields}


def shown(mime_type, value):
    return {"output_type": "display_data", "data": {mime_type: value}, "metadata": {}}


def of(*cells, **metadata):
    return {"cells": list(cells), "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}


def sample():
    """Every kind of cell and output, with metadata of other tools, laid out as Jupyter saves it."""
    result = {"output_type": "execute_result", "execution_count": 3, "metadata": {}}
    return of(
        markdown(
            ["# Größe €\n", "![dot](attachment:dot.png) $e^{i\\pi}$"],
            id="title",
            attachments={"dot.png": {"image/png": PIXEL}},
        ),
        code(
            ["size = 7\n", "print('日本')"],
            {"output_type": "stream", "name": "stdout", "text": ["日本\n"]},
            {**result, "data": {"text/plain": ["7"], "application/vnd.other+json": {"a": [1]}}},
            shown("image/png", PIXEL),
            {"output_type": "error", "ename": "E", "evalue": "bad", "traceback": ["E: bad"]},
            id="work",
            execution_count=3,
            metadata={"tags": ["parameters"], "colab": {"height": 35}},
        ),
        {"cell_type": "raw", "id": "raw", "metadata": {"format": "text/x-rst"}, "source": [".. x"]},
        kernelspec={"name": "conda-env-lab-py", "display_name": "lab", "language": "python"},
        authors=[{"name": "Zoë"}],
    )


def text(notebook):
    return json.dumps(notebook, indent=1, ensure_ascii=False)


def store(session, *cells):
    reply = session.client.put(f"{session.path}/document", content=text(of(*cells)))
    assert reply.status_code == 200, reply.text
    return session


def sources(session):
    return [cell["source"] for cell in session.get("/document")["cells"]]
