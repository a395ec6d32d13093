"""The page's preview of a port."""

from kernelgate.gateway.ports.routes import signed_port
from kernelgate.gateway.routes import RouteContext, Routes
from kernelgate.schemas.ports import Port, PortRequest

routes = Routes()


@routes.add("POST", "/ui/sessions/{id}/preview")
async def preview_port(context: RouteContext, id: str, body: PortRequest) -> Port:
    """Open a port only if something listens, since the page cannot read a refusal in a frame."""
    opened = await signed_port(context.gateway, context.caller, context.base_url, id, body)
    async with context.service.connect(context.caller, id, body.port):
        return opened
