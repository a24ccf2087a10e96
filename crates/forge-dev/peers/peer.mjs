// What a team would build instead of Forge: the same two MCP tools in TypeScript's usual libraries.
// ENGINE picks what keeps a job alive: `plain` (a promise in this process), `graphile` or `dbos`.
// It takes Forge's variables: PORT, FORGE_DB_URL, LIBRECHAT_URL, LIBRECHAT_EMAIL, LIBRECHAT_PASSWORD.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { EventSource } from "eventsource";
import pg from "pg";
import { z } from "zod";

/**
 * @typedef {z.infer<typeof spawnInput>} Job
 * @typedef {{ type: string, text: string, tool_call: { name: string } }} Part
 * @typedef {{ messageId: string, isCreatedByUser: boolean, content?: Part[] }} Message
 * @typedef {{ stalled?: boolean, failed?: boolean, messageId?: string, tools: string[], text?: string }} Outcome
 * @typedef {<T>(work: () => Promise<T>) => Promise<T>} Step
 * @typedef {(id: string, job: Job) => unknown} Enqueue
 */

const { PORT, FORGE_DB_URL, LIBRECHAT_URL, LIBRECHAT_EMAIL, LIBRECHAT_PASSWORD, ENGINE = "plain" } = process.env;
const ROOT_MESSAGE = "00000000-0000-0000-0000-000000000000";
/** @type {Record<string, string>} */
const headers = {
  "user-agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
  "content-type": "application/json",
};
/** @type {(path: string, body?: object) => Promise<any>} */
const chat = async (path, body) =>
  (await fetch(LIBRECHAT_URL + path, { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) })).json();
headers.authorization = `Bearer ${(await chat("/api/auth/login", { email: LIBRECHAT_EMAIL, password: LIBRECHAT_PASSWORD })).token}`;

const db = new pg.Pool({ connectionString: FORGE_DB_URL, max: 10 });
await db.query(`CREATE TABLE IF NOT EXISTS peer_job (id text PRIMARY KEY, conversation text, prompt text,
  status text DEFAULT 'running', retries int DEFAULT 0, result text, started timestamptz DEFAULT now(), ended timestamptz)`);

/** @type {(message?: Message) => Outcome} */
const outcomeOf = (message) => {
  const parts = message?.content ?? [];
  return {
    messageId: message?.messageId,
    failed: !message || parts.some((p) => p.type === "error"),
    tools: parts.filter((p) => p.type === "tool_call").map((p) => p.tool_call.name),
    text: parts.filter((p) => p.type === "text").map((p) => p.text).join(""),
  };
};

/** @type {(agent: string, text: string, conversation: string, parent?: string) => Promise<string>} */
const start = async (agent_id, text, conversationId, parentMessageId) =>
  (await chat("/api/agents/chat/agents", { endpoint: "agents", agent_id, text, conversationId, parentMessageId })).conversationId;

/** @type {(conversation: string, stallSeconds: number) => Promise<Outcome>} */
const watch = (conversation, stallSeconds) =>
  new Promise((resolve) => {
    const source = new EventSource(`${LIBRECHAT_URL}/api/agents/chat/stream/${conversation}?resume=true`, {
      fetch: (url, init) => fetch(url, { ...init, headers: { ...init.headers, ...headers } }),
    });
    /** @type {(outcome: Outcome | Promise<Outcome>) => void} */
    const end = (outcome) => {
      clearTimeout(timer);
      source.close();
      resolve(outcome);
    };
    const timer = setTimeout(() => end({ stalled: true, tools: [] }), stallSeconds * 1000);
    source.onmessage = ({ data }) => {
      timer.refresh();
      const event = JSON.parse(data);
      if (event.final) end(outcomeOf(event.responseMessage));
    };
    source.onerror = (/** @type {{ code?: number, data?: string }} */ { code, data }) => {
      if (data) end(outcomeOf(undefined));
      else if (code === 404) end(chat(`/api/messages/${conversation}`).then((all) => outcomeOf(all.findLast?.((/** @type {Message} */ m) => !m.isCreatedByUser))));
    };
  });

/** @param {string} id @param {Job} job @param {Step} step @returns {Promise<void>} */
async function supervise(id, job, step = (work) => work()) {
  /** @type {[text: string, conversation: string, parent?: string]} */
  let next = [job.task_prompt, job.conversation_id ?? "new", ROOT_MESSAGE];
  for (let retries = 0; ; retries++) {
    const conversation = await step(() => start(job.agent_id, ...next));
    const run = await step(() => watch(conversation, job.max_duration_seconds ?? 300));
    const missing = job.required_tools?.find((tool) => !run.tools?.some((name) => name.startsWith(tool)));
    const done = !run.stalled && !run.failed && !missing;
    if (run.stalled) await step(() => chat("/api/agents/chat/abort", { conversationId: conversation }));
    if (done || retries === 3) {
      const row = [id, conversation, done ? "completed" : "failed", retries, run.text];
      await step(async () => void (await db.query("UPDATE peer_job SET conversation=$2, status=$3, retries=$4, result=$5, ended=now() WHERE id=$1", row)));
      return waiting.get(id)?.();
    }
    if (run.stalled) next = [`Previous attempt stalled. Resume from: ${job.task_prompt}`, "new", ROOT_MESSAGE];
    else if (!run.failed) next = [`You must call ${missing} before finishing. Current state: ${run.text}`, conversation, run.messageId];
    else next = run.tools.length ? ["Continue.", conversation, run.messageId] : [job.task_prompt, "new", ROOT_MESSAGE];
  }
}

/** @type {Map<string, (value?: unknown) => void>} */
const waiting = new Map();
/** @type {Record<string, () => Promise<Enqueue>>} */
const engines = {
  plain: async () => (id, job) => void supervise(id, job).catch(console.error),
  async graphile() {
    const { run, Logger } = await import("graphile-worker");
    const runner = await run({
      connectionString: FORGE_DB_URL,
      concurrency: Number(process.env.WORKERS ?? 64),
      logger: new Logger(() => () => {}),
      taskList: { supervise: (/** @type {any} */ { id, job }) => supervise(id, job) },
    });
    return (id, job) => runner.addJob("supervise", { id, job });
  },
  async dbos() {
    const { DBOS } = await import("@dbos-inc/dbos-sdk");
    const flow = DBOS.registerWorkflow((/** @type {string} */ id, /** @type {Job} */ job) => supervise(id, job, (work) => DBOS.runStep(work, { name: "step" })), { name: "supervise" });
    DBOS.setConfig({ name: "peer", systemDatabaseUrl: FORGE_DB_URL, logLevel: "error" });
    await DBOS.launch();
    return (id, job) => DBOS.startWorkflow(flow, { workflowID: id })(id, job);
  },
};
const enqueue = await engines[ENGINE]();

/** @typedef {{ content: { type: "text", text: string }[] }} Reply */

/** @type {(id: string) => Promise<Reply>} */
const report = async (id) => {
  const { rows } = await db.query("SELECT id job_id, conversation conversation_id, status, retries retry_count, result summary FROM peer_job WHERE id=$1", [id]);
  return { content: [{ type: "text", text: JSON.stringify(rows[0]) }] };
};
const spawnInput = z.object({
  agent_id: z.string(),
  task_prompt: z.string(),
  conversation_id: z.string().optional(),
  mode: z.enum(["disconnect", "monitor"]),
  required_tools: z.array(z.string()).optional(),
  max_duration_seconds: z.number().optional(),
});
const checkInput = z.object({ job_id: z.string() });

/** @param {Job} job @returns {Promise<Reply>} */
async function spawnAgent(job) {
  const id = randomUUID();
  await db.query("INSERT INTO peer_job (id, prompt) VALUES ($1, $2)", [id, job.task_prompt]);
  const ended = job.mode === "monitor" && new Promise((resolve) => waiting.set(id, resolve));
  await enqueue(id, job);
  if (!ended) return { content: [{ type: "text", text: JSON.stringify({ job_id: id, status: "started" }) }] };
  await ended;
  waiting.delete(id);
  return report(id);
}

const http = createServer(async (request, response) => {
  if (request.url !== "/mcp") return response.end("ok");
  const server = new McpServer({ name: "peer", version: "1" });
  server.registerTool("spawn_agent", { inputSchema: spawnInput }, spawnAgent);
  server.registerTool("check_job", { inputSchema: checkInput }, ({ job_id }) => report(job_id));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined, enableJsonResponse: true });
  response.on("close", () => server.close());
  await server.connect(transport);
  await transport.handleRequest(request, response);
}).listen(Number(PORT), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (http.address());
  console.error(JSON.stringify({ message: "listening", address: `127.0.0.1:${port}` }));
});
