/** What a visitor of the page sees and does, in Chromium, against the real server. */

import { readFileSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { extname, join } from "node:path";

import { expect, type Page } from "@playwright/test";

import { chromium, DEBTS, HERE, PAGE, PEOPLE_CSV, test as base, TEST_RING } from "./desk.js";
import { listen } from "./relay.js";

const TYPES: Record<string, string> = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript" };
const TOKEN = "a-token-that-is-long-enough-for-a-test";

const test = base.extend<{ site: string }>({
  // No script fails, and nothing breaks the server's content security policy.
  page: async ({ page }, use) => {
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => {
      if (message.text().includes("Content Security Policy")) {
        faults.push(message.text());
      }
    });
    await use(page);
    expect(faults).toEqual([]);
  },
  // The page on a plain host of files, in a folder, and with no type for WebAssembly.
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  site: async ({}, use) => {
    const host = createServer((request, response) => {
      const name = new URL(request.url ?? "", "file:///").pathname.replace(/^\/ask\/$/, "/ask/index.html");
      try {
        const bytes = readFileSync(join(PAGE, name.replace("/ask/", "")));
        response.writeHead(200, { "Content-Type": TYPES[extname(name)] ?? "application/octet-stream" }).end(bytes);
      } catch {
        response.writeHead(404).end();
      }
    });
    await use(await listen(host));
    host.close();
    host.closeAllConnections();
  },
});

test.use({ launchOptions: { executablePath: chromium(), args: ["--disable-gpu"] } });

const press = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).click();

async function allowTestRing(page: Page): Promise<void> {
  await expect(page.getByRole("alert")).toContainText("protects nothing");
  await page.getByLabel("This is a test").check();
  await press(page, "Connect");
  await expect(page.getByText("its encryption can be broken. Enter nothing private")).toBeVisible();
}

/** The table has these rows under its header, and each number is near enough. */
async function expectRows(page: Page, expected: (number | string)[][]): Promise<void> {
  await expect(page.getByRole("heading", { name: "Results" })).toBeFocused();
  const rows = (await page.locator("tbody tr").allInnerTexts()).map((row) => row.split("\t"));
  const near = (cell: number | string) => (typeof cell === "number" ? expect.closeTo(cell, 1.7) : cell);
  const parsed = rows.map((row) => row.map((cell) => (Number.isNaN(Number(cell)) ? cell : Number(cell))));
  expect(parsed).toEqual(expected.map((row) => row.map(near)));
}

async function download(page: Page, button: string): Promise<Buffer> {
  const [saved] = await Promise.all([page.waitForEvent("download"), press(page, button)]);
  return readFileSync(await saved.path());
}

test("values are typed by keyboard, and the keys outlive a reload", async ({ desk, page }) => {
  desk.compile("bill");
  const relay = await desk.serve("--page", PAGE);
  await page.goto(relay.url);
  await expect(page.getByText("you trust that server with its code")).toBeVisible();
  await expect(page.getByRole("group", { name: "rate sent unencrypted" })).toBeVisible();
  await expect(page.locator("#keys")).toContainText("None yet");
  const type = async () => {
    await page.getByLabel("basket[0]").focus();
    await page.keyboard.type("2");
    // The empty stop is the choice of a way to give `rate`.
    for (const text of ["0", "5", "", "1,25"]) {
      await page.keyboard.press("Tab");
      await page.keyboard.type(text);
    }
    await page.keyboard.press("Enter");
    await expectRows(page, [["bill", 10]]);
  };
  await type();
  expect(page.workers()).toHaveLength(1);
  await expect(page.locator("#sent")).toContainText(/Evaluation keys[\d.]+ [kM]B/);
  await expect(page.locator("#sent")).toContainText('{"rate":1.25}');
  const job = relay.seen.find(({ line }) => line === "PUT /v1/jobs/JOB");
  const saved = await download(page, "Save the encrypted data");
  expect(job?.body.equals(Buffer.concat([saved, Buffer.from('{"rate":1.25}')]))).toBe(true);
  const fingerprint = await page.locator("#keys code").innerText();
  writeFileSync(desk.path("query.ct"), saved);
  expect(desk.cer("inspect", "query.ct")).toContain(fingerprint);

  await page.reload();
  await expect(page.locator("#keys code")).toHaveText(fingerprint);
  await type();
  await expect(page.locator("#sent")).toContainText("the server had them");

  await press(page, "Delete these keys");
  await expect(page.locator("#keys")).toContainText("The old keys are deleted. New ones");
  expect(relay.lines.at(-1)).toBe("DELETE /v1/keys");
  await page.reload();
  await expect(page.locator("#keys")).toContainText("None yet");
});

test("tables are scored, mistakes are named, and names stay text, on a phone", async ({ desk, page }) => {
  desk.compile("risk", ...TEST_RING);
  const relay = await desk.serve("--page", PAGE);
  await page.setViewportSize({ width: 340, height: 700 });
  await page.goto(relay.url);
  await allowTestRing(page);
  const refuses = async (words: string) => {
    await press(page, "Encrypt and send");
    await expect(page.getByRole("alert")).toContainText(words);
  };
  await refuses(`“${DEBTS}” needs a value`);
  await expect(page.getByLabel(DEBTS)).toBeFocused();
  await page.getByLabel("team").selectOption("<b>sales</b>");
  await page.getByLabel(DEBTS).fill("1,234");
  await refuses("a plain number");
  await page.getByLabel(DEBTS).fill("51");
  await refuses(`“${DEBTS}” is 51.0, outside its declared range`);
  await expect(page.getByLabel(DEBTS)).toBeFocused();
  expect(relay.lines.filter((line) => line.startsWith("PUT"))).toEqual([]);
  await page.getByLabel(DEBTS).fill("-5");
  await press(page, "Encrypt and send");
  await expectRows(page, [
    ["score", 1.9],
    ["squares[0]", 1600],
    ["squares[1]", 25],
  ]);

  const people = [
    [0, 1.45, 900, 2.25],
    [1, 0.2, 1600, 4],
  ];
  await page.getByLabel("Choose a file").check();
  await refuses("Choose a file for");
  await expect(page.locator("#results")).toBeHidden();
  const picker = page.getByLabel("CSV, Excel");
  await picker.setInputFiles({ name: "<i>.csv", mimeType: "", buffer: Buffer.from("<u>a</u>,b\n1,2\n") });
  await refuses("<i>.csv");
  writeFileSync(desk.path("people.csv"), "draft");
  await picker.setInputFiles(desk.path("people.csv"));
  await refuses("people.csv");
  writeFileSync(desk.path("people.csv"), PEOPLE_CSV);
  utimesSync(desk.path("people.csv"), 0, 1);
  await refuses("choose it again");
  await picker.setInputFiles(desk.path("people.csv"));
  await press(page, "Encrypt and send");
  await expectRows(page, people);
  const csv = (await download(page, "Download as CSV")).toString();
  expect(csv).toMatch(/^\ufeffsample,score,"squares\[0\]","squares\[1\]"\r\n0,1\.4[45]\d*,.*\r\n1,.*\r\n$/);

  await picker.setInputFiles(join(HERE, "people.xlsx"));
  await refuses("several sheets");
  await page.getByText("Use only a part").click();
  await page.getByLabel("Sheet, columns").fill("People");
  await press(page, "Encrypt and send");
  await expectRows(page, people);

  await page.getByLabel("Paste rows").check();
  await page.getByLabel("Rows from a spreadsheet").fill(`team\tage\t${DEBTS}\nKöln\t30\t1,5\nops\t\t-2\n`);
  await press(page, "Encrypt and send");
  await expectRows(page, people);

  await expect(page.locator("img, i, u, option b")).toHaveCount(0);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(340);
});

test("a flagged result is left out, and the server hears nothing after the job's deletion", async ({ desk, page }) => {
  desk.compile("margin", ...TEST_RING);
  const relay = await desk.serve("--page", PAGE);
  await page.goto(relay.url);
  await allowTestRing(page);
  await page.getByLabel("Paste rows").check();
  await page.getByLabel("Rows from a spreadsheet").fill("[[1, 5], [6, 6]]");
  await press(page, "Encrypt and send");
  await expectRows(page, [
    [0, 0.25, 6],
    [1, "flagged", 12],
  ]);
  await expect(page.getByRole("alert")).toContainText(/cannot be trusted.*Sample 1: .*margin.cer:4/);
  expect((await download(page, "Download as CSV")).toString()).toContain("\r\n1,flagged,");
  expect(relay.lines.at(-1)).toBe("DELETE /v1/jobs/JOB");
});

test("the page waits out a busy server, can be cancelled, and offers new keys for a new model", async ({
  desk,
  page,
}) => {
  desk.compile("margin", ...TEST_RING);
  const relay = await desk.serve("--page", PAGE);
  await page.goto(relay.url);
  await allowTestRing(page);
  await page.getByLabel("prices[0]").fill("1");
  await page.getByLabel("prices[1]").fill("5");
  const rows = [
    ["inverse", 0.25],
    ["total", 6],
  ];
  relay.spoil("PUT /v1/keys", "cut");
  relay.spoil(
    "PUT /v1/jobs/JOB",
    { status: 429, headers: { "Retry-After": "60" } },
    { status: 503 },
    "lose the answer",
  );
  await press(page, "Encrypt and send");
  await expect(page.locator("#progress")).toContainText(/Trying again.*not now/s);
  await press(page, "Cancel");
  await expect(page.getByRole("alert")).toHaveText("Cancelled.");
  await press(page, "Encrypt and send");
  await expectRows(page, rows);
  expect(relay.unused).toBe(0);

  await desk.killServers();
  desk.compile("margin", "--insecure-test-ring", "--log-n", "11");
  rmSync(desk.path("state"), { recursive: true });
  relay.target = await desk.start("--page", PAGE);
  relay.seen = [];
  await press(page, "Encrypt and send");
  await allowTestRing(page);
  await expect(page.getByRole("alert")).toContainText("model has changed");
  expect(relay.lines.filter((line) => line.startsWith("PUT"))).toEqual([]);
  await press(page, "Make new keys");
  await expect(page.locator("#keys")).toContainText("The old keys are deleted");
  await press(page, "Encrypt and send");
  await expectRows(page, rows);
});

test("hosted elsewhere, it asks for the server, and gives a token to no other", async ({ desk, page, site }) => {
  desk.compile("bill");
  writeFileSync(desk.path("tokens"), TOKEN + "\n", { mode: 0o600 });
  const relay = await desk.serve("--allow-origin", site, "--tokens", "tokens");
  const other = await desk.serve("--state", "other");
  const address = page.getByLabel("Address of the server");
  const enter = async (url: string) => {
    await address.fill(url);
    await press(page, "Connect");
  };
  await page.goto(`${site}/ask/`);
  await expect(address).toBeFocused();
  await enter(relay.url);
  await page.getByLabel(`Token for ${relay.url}`).fill(TOKEN);
  await enter(other.url);
  await expect(page.getByRole("alert")).toContainText(`--allow-origin ${site}`);

  await enter(relay.url);
  await page.getByLabel("Token for").fill("wrong");
  await press(page, "Connect");
  await expect(page.getByRole("alert")).toContainText("not accepted");
  await page.getByLabel("Token for").fill(TOKEN);
  await press(page, "Connect");
  await expect(page.getByText("The server sends no code")).toBeVisible();

  await page.reload();
  for (const [name, value] of Object.entries({ "basket[0]": "2", "basket[1]": "0", "basket[2]": "5", rate: "2" })) {
    await page.getByRole("textbox", { name }).fill(value);
  }
  await press(page, "Encrypt and send");
  await expectRows(page, [["bill", 16]]);

  // A link only proposes its server.
  const heard = other.seen.length;
  await page.goto(`${site}/ask/?server=${other.url}`);
  await expect(address).toHaveValue(other.url);
  expect(other.seen).toHaveLength(heard);
  await press(page, "Connect");
  await expect(page.getByRole("alert")).toContainText("Cannot reach");
  expect(JSON.stringify(other.seen.map(({ headers }) => headers)).toLowerCase()).not.toContain("authorization");
});
