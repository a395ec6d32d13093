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
    r"/api": kernels.ApiVersion,
    r"/api/status": kernels.ApiStatus,
    r"/api/kernelspecs": kernelspecs.SpecList,
    r"/api/kernelspecs/(?P<name>[^/]+)": kernelspecs.OneSpec,
    r"/kernelspecs/(?P<name>[^/]+)/(?P<file>[^/]+)": kernelspecs.SpecResource,
    r"/api/kernels": kernels.KernelList,
    rf"/api/kernels/{_ID}": kernels.OneKernel,
    rf"/api/kernels/{_ID}/interrupt": kernels.KernelInterrupt,
    rf"/api/kernels/{_ID}/restart": kernels.KernelRestart,
    rf"/api/kernels/{_ID}/channels": Channels,
    r"/api/sessions": bindings.BindingList,
    rf"/api/sessions/{_ID}": bindings.OneBinding,
}


@contextlib.asynccontextmanager
async def open_routes(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    cursors = gateway.components[ClientCursors] = ClientCursors(gateway.service)
    undo = gateway.settings.checkpoints.other_apis_undo
    gateway.components[kernels.Kernels] = kernels.Kernels(gateway.service, cursors, undo)
    gateway.components[bindings.Bindings] = bindings.Bindings(gateway)
    try:
        yield [web.url(f"{pattern}/?", handler) for pattern, handler in ROUTES.items()]
    finally:
        await cursors.close()
