// Evaluates railway.ts offline, and checks the graph that it gives.
import assert from "node:assert/strict";
import { createRailwayContext, project } from "railway/iac";
import program, { partial } from "./railway.ts";

const { resources = [] } = await program(createRailwayContext({ projectName: "chat" }), project);
const services = resources.flat().filter((resource) => resource.type === "service");

assert.equal(partial, "forge");
assert.deepEqual(
  services.map(({ name }) => name),
  ["orchestrator", "forge-spawn-mcp", "forge-discovery-mcp"],
);
for (const { name, deploy, variables } of services) {
  assert.equal(deploy?.healthcheckPath, "/ready");
  assert.equal(deploy?.drainingSeconds, 25);
  assert.deepEqual(variables?.SERVICE, { type: "literal", value: name });
  assert.equal(variables?.FORGE_API_KEY?.type, "sharedReference");
  assert.equal("FORGE_DB_URL" in (variables ?? {}), name !== "forge-discovery-mcp");
}
