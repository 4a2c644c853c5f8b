// The official TypeScript client, driving `agenthost serve`. It prints what it saw as JSON.
// Its argument is JSON: `command`, or `url` and `token`; `calls` as [name, arguments], and `answers` if it should offer elicitation.
import { createRequire } from "node:module";

const require = createRequire(new URL("../node/package.json", import.meta.url));
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const { ElicitRequestSchema, ToolListChangedNotificationSchema } = require("@modelcontextprotocol/sdk/types.js");

const { command: [command, ...args] = [], url, token, calls = [], answers, awaitChange } = JSON.parse(process.argv[2]);
const seen = { results: [], questions: [], progress: [], errors: [] };
const client = new Client({ name: "test", version: "1" }, { capabilities: answers ? { elicitation: {} } : {} });
client.onerror = (error) => seen.errors.push(String(error));
if (answers) {
  client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
    seen.questions.push(params.message);
    return answers.shift();
  });
}
const changed = new Promise((resolve) => client.setNotificationHandler(ToolListChangedNotificationSchema, resolve));

const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), { requestInit })
    : new StdioClientTransport({ command, args, env: process.env }),
);
seen.instructions = client.getInstructions();
seen.tools = (await client.listTools()).tools;
for (const [name, values] of calls) {
  const onprogress = (update) => seen.progress.push(update);
  seen.results.push(await client.callTool({ name, arguments: values }, undefined, { onprogress }));
}
if (awaitChange) {
  await changed;
  seen.later = (await client.listTools()).tools;
}
await client.close();
console.log(JSON.stringify(seen));
