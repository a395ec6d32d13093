"""The routes of Jupyter's API."""

import contextlib
from collections.abc import AsyncIterator

from tornado import routing, web

from kernelgate.gateway.base import Gateway
from kernelgate.gateway.jupyter import bindings, kernels, kernelspecs
from kernelgate.gateway.jupyter.channels import Channels
from kernelgate.gateway.jupyter.cursors import ClientCursors

_ID = r"(?P<id>[^/]+)"
ROUTES: dict[str, type[web.RequestHandler]] = {
    r"/api": kernels.Version,
    r"/api/status": kernels.Status,
    r"/api/kernelspecs": kernelspecs.Specs,
    r"/api/kernelspecs/(?P<name>[^/]+)": kernelspecs.Spec,
    r"/kernelspecs/(?P<name>[^/]+)/(?P<file>[^/]+)": kernelspecs.Resource,
    r"/api/kernels": kernels.KernelList,
    rf"/api/kernels/{_ID}": kernels.Kernel,
    rf"/api/kernels/{_ID}/interrupt": kernels.Interrupt,
    rf"/api/kernels/{_ID}/restart": kernels.Restart,
    rf"/api/kernels/{_ID}/channels": Channels,
    r"/api/sessions": bindings.BindingList,
    rf"/api/sessions/{_ID}": bindings.OneBinding,
}


@contextlib.asynccontextmanager
async def open_routes(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    cursors = gateway.parts[ClientCursors] = ClientCursors(gateway.service)
    undo = gateway.settings.checkpoints.other_apis_undo
    gateway.parts[kernels.Kernels] = kernels.Kernels(gateway.service, cursors, undo)
    gateway.parts[bindings.Bindings] = bindings.Bindings(gateway)
    try:
        yield [web.url(f"{pattern}/?", handler) for pattern, handler in ROUTES.items()]
    finally:
        await cursors.close()
