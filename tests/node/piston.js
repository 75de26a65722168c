// Calls the server at argv[2] with piston-client, and prints its replies.
import piston from "piston-client";

const server = process.argv[2];
// Given no server, the client would call a public one.
if (new URL(server).hostname !== "127.0.0.1") throw new Error("the server must be on loopback");
const client = piston({ server });

console.log(JSON.stringify({
  runtimes: await client.runtimes(),
  python: await client.execute("python", "import sys; print(sys.argv[1:], input())", { stdin: "hi" }),
  javascript: await client.execute("javascript", "console.log(6 * 7)"),
  bash: await client.execute("bash", "echo oops >&2; exit 3"),
  slow: await client.execute("python", "while True: pass", { runTimeout: 100 }),
  unknown: await client.execute("cobol", "STOP RUN."),
}));
