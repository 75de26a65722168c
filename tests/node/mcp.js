// Drives the server in argv[3], an MCP host's settings for it, with the SDK client that argv[2]
// names, and prints what the client saw.
const [flavour, settings] = process.argv.slice(2);
const first = flavour === "sdk";
const { Client } = await import(
  first ? "@modelcontextprotocol/sdk/client/index.js" : "@modelcontextprotocol/client");
const { StdioClientTransport } = await import(
  first ? "@modelcontextprotocol/sdk/client/stdio.js" : "@modelcontextprotocol/client/stdio");

const client = new Client({ name: "test", version: "1" },
  first ? {} : { versionNegotiation: { mode: flavour } });
const errors = [];
client.onerror = (error) => errors.push(String(error));
await client.connect(new StdioClientTransport({ ...JSON.parse(settings), env: process.env }));

function call(name, args, options) {
  const params = { name, arguments: args };
  return first ? client.callTool(params, undefined, options) : client.callTool(params, options);
}

const seen = {
  errors,
  server: client.getServerVersion(),
  version: client.getNegotiatedProtocolVersion?.(),
  tools: (await client.listTools()).tools,
  printed: await call("run_code", { code: "print(6 * 7)" }),
  raised: await call("run_code", { code: "1 / 0" }),
};
const { lease } = (await call("create_lease", { pool: "python-data" })).structuredContent;
await call("write_file", { lease, path: "sales.csv", content: "n\n1\n3\n" });
await call("run_code", { lease, code: "import pandas; table = pandas.read_csv('sales.csv')" });
seen.figure = await call("run_code", { lease, code: "table.plot();", timeout: 60 });
seen.cancelled = await call("run_code", { lease, code: "import time; time.sleep(600)", timeout: 600 },
  { signal: AbortSignal.timeout(300) }).then(() => false, () => true);
seen.kept = await call("run_code", { lease, code: "int(table.n.sum())" });
seen.command = await call("run_command", { lease, command: "wc -l < sales.csv" });
await client.close();
console.log(JSON.stringify(seen));
