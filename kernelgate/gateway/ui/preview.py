"""The page's preview of a port."""

from kernelgate.gateway.operations import Call, Operations
from kernelgate.gateway.ports.routes import signed_port
from kernelgate.schemas.ports import Port, PortRequest

operations = Operations()


@operations.route("POST", "/ui/sessions/{id}/preview")
async def preview_port(call: Call, id: str, body: PortRequest) -> Port:
    """Opens a port only if something listens, since the page cannot read a refusal in a frame."""
    opened = await signed_port(call.gateway, call.caller, call.base_url, id, body)
    async with call.service.connect(call.caller, id, body.port):
        return opened
