// Adds the bearer token for the conformance suite, which cannot send one. Its arguments are a port on loopback and the
// token. It prints its own port.
import { createServer, request } from "node:http";

const [port, token] = process.argv.slice(2);
const proxy = createServer((incoming, outgoing) => {
  const headers = { ...incoming.headers, authorization: `Bearer ${token}` };
  const passed = request({ host: "127.0.0.1", port, method: incoming.method, path: incoming.url, headers }, (reply) => {
    outgoing.writeHead(reply.statusCode, reply.headers).flushHeaders();
    reply.pipe(outgoing);
  });
  passed.on("error", () => outgoing.destroy());
  outgoing.on("close", () => passed.destroy());
  incoming.pipe(passed);
});
proxy.listen(0, "127.0.0.1", () => console.log(proxy.address().port));
