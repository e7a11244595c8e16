// The real binary, a scripted model and real Chromium.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import axe from "axe-core";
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

/** A scratch home with a workspace, removed with its processes when the test ends. */
export function home(t) {
  const folder = mkdtempSync(join(tmpdir(), "spanloom-viewer-"));
  const [workspace, config] = [join(folder, "work"), join(folder, "config.toml")];
  const [children, env] = [[], { HOME: folder, TMPDIR: folder }];
  mkdirSync(workspace);
  t.after(() => {
    for (const child of children) child.kill("SIGKILL");
    rmSync(folder, { recursive: true, maxRetries: 5 });
  });
  const start = (args) => {
    children.push(spawn(binary, args, { cwd: workspace, env, stdio: ["ignore", "pipe", "ignore"] }));
    return children.at(-1);
  };
  return {
    path: (name) => join(workspace, name),
    /** Configures a model whose reply is `script(messages)`: a message, or an async iterator of deltas. */
    async model(script, settings = "") {
      const server = createServer(async (request, response) => {
        const { messages } = await json(request);
        const reply = await script(messages);
        response.writeHead(reply.status ?? 200, { "content-type": "text/event-stream" });
        if (reply.status) return response.end(JSON.stringify({ error: { message: reply.content } }));
        const send = (chunk) => response.write(`data: ${JSON.stringify(chunk)}\n\n`);
        for await (const delta of reply.next ? reply : [reply]) send({ choices: [{ delta }] });
        const usage = { prompt_tokens: JSON.stringify(messages).length >> 1, completion_tokens: 10 };
        send({ choices: [{ delta: {}, finish_reason: "stop" }], usage });
        response.end("data: [DONE]\n\n");
      });
      await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 4096 }), "listening");
      t.after(() => server.close().closeAllConnections());
      const model = `base_url = "http://127.0.0.1:${server.address().port}/v1"\nname = "mock"`;
      writeFileSync(config, `[models.default]\n${model}\nprice = { input = 1, output = 4 }\n${settings}`);
      env.SPANLOOM_CONFIG = config;
    },
    /** Starts `serve` or `demo`, and returns the link it prints. */
    async link(command, address = "127.0.0.1:0") {
      const input = start([command, "--listen", address, "--workspace", "."]).stdout;
      for await (const line of createInterface({ input })) {
        if (line.startsWith("Viewer")) return line.split(" ").at(-1);
      }
      throw new Error("no link was printed");
    },
    run: (prompt) => once(start(["run", prompt, "--allow", "edits"]).stdout.resume(), "close"),
    kill: () => children.at(-1).kill("SIGKILL") && once(children.at(-1), "exit"),
  };
}

export function calls(...pairs) {
  const call = ([name, values], index) => ({
    index,
    id: `c${index}`,
    function: { name, arguments: JSON.stringify(values) },
  });
  return { tool_calls: pairs.map(call) };
}

export function delegate(tasks, options = { background: false }) {
  return calls(...tasks.map((task) => ["delegate_task", { task, ...options }]));
}

/** A promise with its own `open`. */
export function latch() {
  const { promise, resolve: open } = Promise.withResolvers();
  return Object.assign(promise, { open });
}

/** Opens a link. The test fails if the page throws, breaks its own policy, or asks another host for anything. */
export async function open(t, browser, link, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1300, height: 800 }, ...options });
  const faults = [];
  page.setDefaultTimeout(20_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security") && faults.push(message.text()));
  page.on("request", (it) => it.url().startsWith(new URL(link).origin) || faults.push(it.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(link);
  return page;
}

/** The page passes axe, and is no wider than its window. */
export async function assertAccessible(page) {
  await page.locator(".loading").first().waitFor({ state: "detached" });
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate("axe.run({ rules: { 'target-size': { enabled: true } } })");
  const found = violations.flatMap(({ id, nodes }) =>
    nodes.map((node) => `${id}: ${node.html.slice(0, 160)}`),
  );
  const excess = await page.locator("main").evaluate((main) => main.scrollWidth - main.clientWidth);
  assert.deepEqual({ at: page.url(), found, excess }, { at: page.url(), found: [], excess: 0 });
}
