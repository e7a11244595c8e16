import assert from "node:assert/strict";
import { after, test } from "node:test";
import { delegate, home, launch } from "./rig.js";

const browser = await launch();
after(() => browser.close());

/** Opens a link. The test fails if the page throws, or asks another host for anything. */
async function open(t, link) {
  const page = await browser.newPage({ viewport: { width: 1300, height: 800 } });
  const faults = [];
  page.setDefaultTimeout(15_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "request",
    (request) => request.url().startsWith(new URL(link).origin) || faults.push(request.url()),
  );
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(link);
  return page;
}

const row = (page, hasText) => page.getByRole("treeitem").filter({ hasText });
const panelShows = (page, text) => page.getByRole("complementary").getByText(text).first().waitFor();

test("the demo's link opens its trace, and a step shows its inputs and outputs", async (t) => {
  const page = await open(t, await home(t).link("demo"));
  await panelShows(page, "refunds 48,231 EUR");
  assert.match(page.url(), /\/traces\/[0-9a-f]{32}$/);
  assert.equal(await page.getByRole("treeitem").count(), 39);

  await row(page, /read_file\s*refunds.md/).click();
  await panelShows(page, "Total: 48,213 EUR");
  const readUrl = page.url();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("ArrowDown");
  await panelShows(page, "The Q3 refunds total is 48,231 EUR");
  await panelShows(page, "The total is on the last line.");

  await page.getByRole("link", { name: "from read_file (helper 2, iteration 2)" }).click();
  assert.equal(page.url(), readUrl);
  await page.goBack();
  await panelShows(page, "helper 2, iteration 3");
  await page.reload();
  await panelShows(page, "The Q3 refunds total is 48,231 EUR");

  await page.getByRole("button", { name: "Fold helpers" }).click();
  await panelShows(page, "3 iterations");
  assert.equal(await page.getByRole("treeitem").count(), 15);
  const bar = (text) => row(page, text).last().locator(".bar").boundingBox();
  const [helper, followUp] = [await bar("helper 2"), await bar(/^main/)];
  assert.ok(helper.width > 20 && helper.x + helper.width <= followUp.x + 1);

  await page.getByRole("link", { name: "Traces" }).click();
  await page.getByRole("link", { name: /Reconcile Q3/ }).click();
  await row(page, "helper 3").waitFor();
});

test("a run appears and grows while it works, and its words stay text", async (t) => {
  const rig = home(t);
  const page = await open(t, await rig.link("serve"));
  await page.getByText("No traces yet").waitFor();

  const markup = '<img src="/x" onerror="document.body.remove()"><b>bold</b>';
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  const running = rig.run(markup, async (messages) => {
    if (messages[1].content === "wait") await released;
    return messages.length === 2 && messages[1].content !== "wait" ? delegate(["wait"]) : { content: markup };
  });
  await page.getByRole("link", { name: markup }).click();
  await row(page, /helper 1\s*running/).click();
  release();
  await running;
  await panelShows(page, "completed");
  await panelShows(page, markup);
  assert.equal(await page.locator("main img").count(), 0);
});

test("only the rows near the view exist, and the keyboard reaches the rest", async (t) => {
  const rig = home(t);
  const tasks = Array.from({ length: 100 }, (_, index) => `task ${index}`);
  await rig.run("go", (messages) =>
    messages.length === 2 && messages[1].content === "go" ? delegate(tasks) : { content: "all done" },
  );
  const page = await open(t, await rig.link("serve"));
  await page.getByRole("link", { name: "go", exact: true }).click();
  await page.getByText("406 spans").waitFor();
  assert.ok((await page.getByRole("treeitem").count()) < 100);
  await page.getByRole("tree").press("End");
  await row(page, "helper 100").waitFor();
  await panelShows(page, "main, iteration 2");
});

test("without the token the viewer asks for it", async (t) => {
  const link = new URL(await home(t).link("serve"));
  const page = await open(t, link.origin);
  await page.getByLabel("Token").fill(link.searchParams.get("token"));
  await page.getByRole("button", { name: "Open" }).click();
  await page.getByText("No traces yet").waitFor();
  await page.goto(`${link.origin}/traces/${"0".repeat(32)}`);
  await page.getByRole("alert").getByText("there is no trace").waitFor();
});
