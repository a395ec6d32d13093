"""Prints the OpenAPI document, with what only the notebook uses. `npm run types` reads it."""

import json

from kernelgate.gateway import openapi
from kernelgate.gateway.server import ROUTES
from kernelgate.gateway.ui import introspection
from kernelgate.gateway.ui.sign_in import Account

document = openapi.document([*ROUTES, *introspection.routes], "kernelgate", "")
account = Account.model_json_schema(ref_template="#/components/schemas/{model}")
document["components"]["schemas"] |= {**account.pop("$defs"), "Account": account}
print(json.dumps(document))
