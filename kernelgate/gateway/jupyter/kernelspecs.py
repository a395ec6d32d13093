"""`/api/kernelspecs`, and the logos that it points to."""

import mimetypes
from pathlib import PurePosixPath
from typing import Any

from kernelgate.errors import NotFound
from kernelgate.gateway.jupyter.handler import JupyterHandler
from kernelgate.gateway.jupyter.kernels import DEFAULT, Kernels
from kernelgate.schemas.server import KernelInfo


class SpecList(JupyterHandler):
    """Lists the kernelspecs."""

    def get(self) -> None:
        specs = self.gateway.service.languages()
        base_path = self.gateway.settings.base_path
        models = {spec.kernel_name: _model(spec, base_path) for spec in specs}
        self.reply({"default": DEFAULT, "kernelspecs": models})


class OneSpec(JupyterHandler):
    """Describes one kernelspec."""

    def get(self, name: str) -> None:
        spec = self.gateway.component(Kernels).spec(name)
        self.reply(_model(spec, self.gateway.settings.base_path))


class SpecResource(JupyterHandler):
    """Serves a kernelspec's logo."""

    def get(self, name: str, file: str) -> None:
        resources = self.gateway.component(Kernels).spec(name).resources
        if file not in resources:
            raise NotFound("the kernelspec has no such resource")
        mime_type = mimetypes.types_map.get(PurePosixPath(file).suffix, "application/octet-stream")
        self.set_header("Content-Type", mime_type)
        self.set_header("Content-Security-Policy", "sandbox; default-src 'none'")
        self.finish(resources[file])

    head = get


def _model(info: KernelInfo, base_path: str) -> dict[str, Any]:
    name = info.kernel_name
    return {
        "name": name,
        "spec": {**info.spec, "metadata": {**info.spec.get("metadata", {}), "debugger": False}},
        "resources": {
            PurePosixPath(f).stem: f"{base_path}/kernelspecs/{name}/{f}" for f in info.resources
        },
    }
