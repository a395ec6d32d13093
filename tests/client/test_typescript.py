"""The docs' TypeScript client, with types that openapi-typescript makes from a real server."""

from tests import third_party

COMMANDS = third_party.NODE_MODULES / ".bin"
ONLY_WHAT_IS_REQUIRED = """
import type { components } from "./kernelgate.js";
type Schemas = components["schemas"];

export const cell: Schemas["ExecuteRequest"] = { code: "x" };
export const run: Schemas["RunRequest"] = { code: "x", cases: [{}], limits: { cpus: 1 } };
export const session: Schemas["SessionRequest"] = {};
// @ts-expect-error
export const none: Schemas["ExecuteRequest"] = {};
export const output = (execution: Schemas["Execution"]): string => execution.stdout;
"""


async def test_the_recipe_type_checks_and_runs(server, client, tmp_path):
    (tmp_path / "node_modules").symlink_to(third_party.NODE_MODULES)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    (tmp_path / "recipe.ts").write_text(third_party.recipe("reference/sdk.md", "TypeScript", "ts"))
    (tmp_path / "fields.ts").write_text(ONLY_WHAT_IS_REQUIRED)
    generate = f"{server.url}/openapi.json", "--output", "kernelgate.d.ts"
    await third_party.node(COMMANDS / "openapi-typescript", *generate, folder=tmp_path)
    options = "--strict --noEmit --skipLibCheck --module nodenext --target es2022 --types node"
    check = *options.split(), "recipe.ts", "fields.ts"
    await third_party.node(COMMANDS / "tsc", *check, folder=tmp_path)

    variables = {"KERNELGATE_URL": server.url, "KERNELGATE_TOKEN": client.token}
    assert await third_party.node("recipe.ts", folder=tmp_path, **variables) == "42\n"
    made = client.get("/v1/sessions", params={"conversation_id": "typescript"}).json()
    client.made += [session["id"] for session in made["sessions"]]
