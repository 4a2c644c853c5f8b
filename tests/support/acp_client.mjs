// The official TypeScript client, driving `agenthost acp` through one prompt. It allows each call once.
// Its argument is JSON, with `command` and `prompt`. It prints what it saw as JSON.
import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { Readable, Writable } from "node:stream";
import { pathToFileURL } from "node:url";

const require = createRequire(new URL("../node/package.json", import.meta.url));
const acp = await import(pathToFileURL(require.resolve("@agentclientprotocol/sdk")));

const { command: [command, ...args], prompt } = JSON.parse(process.argv[2]);
const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
const seen = { updates: [], questions: [] };
await acp
  .client({ name: "test" })
  .onNotification(acp.methods.client.session.update, ({ params }) => {
    seen.updates.push(params.update);
  })
  .onRequest(acp.methods.client.session.requestPermission, ({ params }) => {
    seen.questions.push(params);
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .connectWith(acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async (agent) => {
    seen.hello = await agent.request(acp.methods.agent.initialize, { protocolVersion: acp.PROTOCOL_VERSION });
    const { sessionId } = await agent.request(acp.methods.agent.session.new, { cwd: process.cwd(), mcpServers: [] });
    seen.result = await agent.request(acp.methods.agent.session.prompt, {
      sessionId,
      prompt: [{ type: "text", text: prompt }],
    });
  });
child.stdin.end();
seen.code = await new Promise((resolve) => child.on("exit", resolve));
console.log(JSON.stringify(seen));
