// Forge's three services and their Postgres on Railway. See docs/deploying.md.
import { defineRailway, github, postgres, preserve, project, service } from "railway/iac";
import type { ServiceConfigInput } from "railway/iac";

/** Your fork of this repository on GitHub, as `owner/name`. Left empty, deploy with `railway up`. */
const FORK: string = "";

/** Settings of docs/settings.md that you give a service in Railway, and that applying must keep. */
const OWN_SETTINGS: string[] = [
  "FORGE_OPERATORS",
  "FORGE_USER_AGENTS",
  "FORGE_WEBHOOK_URL",
  "FORGE_WEBHOOK_SECRET",
  "LIBRECHAT_MAX_CONCURRENT",
  "LIBRECHAT_STARTS_PER_MINUTE",
];

/** Without this, applying would plan to delete whatever else is in the project, such as LibreChat. */
export const partial = "forge";

type Variables = NonNullable<ServiceConfigInput["env"]>;

function forgeService(name: string, env: Variables) {
  return service(name, {
    ...(FORK ? { source: github(FORK) } : {}),
    build: {
      builder: "DOCKERFILE",
      dockerfilePath: "deploy/Dockerfile",
      watchPatterns: [
        "/Cargo.*",
        "/crates/**",
        "/deploy/Dockerfile",
        "/deploy/starter-repo/**",
        "/migrations/**",
        `/services/${name}/**`,
      ],
    },
    healthcheck: "/ready",
    healthcheckTimeout: 120,
    // Railway's default is to kill at once, which leaves no time to hand jobs over.
    deploy: { drainingSeconds: 25, restartPolicyType: "ALWAYS" },
    // The Dockerfile reads SERVICE. A fixed port makes the private URL http://<name>.railway.internal:8080.
    env: { SERVICE: name, PORT: "8080", ...env },
  });
}

function preserved(names: string[]): Variables {
  return Object.fromEntries(names.map((name) => [name, preserve()]));
}

export default defineRailway(({ projectName, shared }) => {
  const database = postgres("forge-postgres");
  const { FORGE_API_KEY, FORGE_REPO, LIBRECHAT_URL, LIBRECHAT_EMAIL, LIBRECHAT_PASSWORD } = shared;
  const supervision: Variables = {
    ...preserved([...OWN_SETTINGS, "FORGE_PUBLIC_URL"]),
    FORGE_API_KEY,
    FORGE_DB_URL: database.env.DATABASE_URL,
    LIBRECHAT_URL,
    LIBRECHAT_EMAIL,
    LIBRECHAT_PASSWORD,
  };
  const model = preserved(["FORGE_MODEL", "OPENAI_API_KEY", "OPENAI_BASE_URL"]);

  return project(projectName ?? "forge", {
    resources: [
      database,
      forgeService("orchestrator", { ...supervision, ...model, FORGE_REPO }),
      forgeService("forge-spawn-mcp", supervision),
      forgeService("forge-discovery-mcp", { FORGE_API_KEY, FORGE_REPO }),
    ],
  });
});
