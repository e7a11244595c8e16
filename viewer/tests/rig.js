// The real binary, a scripted model and real Chromium.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { chromium } from "playwright-core";

const target = process.env.CARGO_TARGET_DIR ?? join(import.meta.dirname, "../../target");
const binary = resolve(process.env.SPANLOOM ?? join(target, "debug/spanloom"));

export function launch() {
  const folders = process.env.PATH.split(delimiter);
  const found = ["chromium", "chromium-browser", "google-chrome"]
    .flatMap((name) => folders.map((folder) => join(folder, name)))
    .find(existsSync);
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? found, args: ["--disable-quic"] });
}

/** A scratch home, removed with its processes when the test ends. */
export function home(t) {
  const folder = mkdtempSync(join(tmpdir(), "spanloom-viewer-"));
  const children = [];
  t.after(() => {
    for (const child of children) child.kill("SIGKILL");
    rmSync(folder, { recursive: true, maxRetries: 5 });
  });
  const start = (args, env = {}) => {
    const options = {
      cwd: folder,
      env: { HOME: folder, TMPDIR: folder, ...env },
      stdio: ["ignore", "pipe", "ignore"],
    };
    children.push(spawn(binary, args, options));
    return children.at(-1);
  };
  return {
    /** Starts `serve` or `demo`, and returns the link it prints. */
    async link(command) {
      const input = start([command, "--listen", "127.0.0.1:0"]).stdout;
      for await (const line of createInterface({ input })) {
        if (line.startsWith("Viewer")) return line.split(" ").at(-1);
      }
      throw new Error("no link was printed");
    },
    /** Runs a request against a model whose reply is `script(messages)`. */
    async run(prompt, script) {
      const server = createServer(async (request, response) => {
        const message = await script((await json(request)).messages);
        response.end(JSON.stringify({ choices: [{ message, finish_reason: "stop" }] }));
      });
      await once(server.listen(0, "127.0.0.1"), "listening");
      t.after(() => server.close().closeAllConnections());
      const env = { OPENAI_BASE_URL: `http://127.0.0.1:${server.address().port}/v1` };
      await once(start(["run", prompt, "--model", "mock"], env), "exit");
    },
  };
}

export function delegate(tasks) {
  const call = (task) => ({ function: { name: "delegate_task", arguments: { task, background: false } } });
  return { tool_calls: tasks.map(call) };
}
