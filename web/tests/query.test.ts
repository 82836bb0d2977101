/** The package in Node, against the real server. */

import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { expect } from "@playwright/test";
import { connect, FlaggedError, memoryStore, type Progress } from "cer-client";

import { expectRefusal, expectValues, HERE, PEOPLE_CSV, PEOPLE_SCORES, test, TEST_RING } from "./desk.js";

const PERSON = { person: [30, 1.5, "ops"] };
const BILL = { basket: [2, 0, 5], rate: 1.25 };
const PUT_JOB = "PUT /v1/jobs/JOB";
const DELETE_JOB = "DELETE /v1/jobs/JOB";
const PUT_KEYS = "PUT /v1/keys";

const testRing = () => ({ keys: memoryStore(), insecureTestRing: true });

test("keys are made and uploaded once, and the secret never travels", async ({ desk }) => {
  desk.compile("bill");
  const relay = await desk.serve();
  const keys = desk.path("deep/keys");
  const stages: Progress["stage"][] = [];
  const server = await connect(relay.url, { keys });
  const first = await server.query(BILL, { onProgress: ({ stage }) => stages.push(stage) });
  expectValues(first.outputs.bill, [10]);
  expect(stages).toEqual(
    expect.arrayContaining(["making_keys", "encrypting", "sending_keys", "sending", "decrypting"]),
  );

  const sent = (line: string) => Buffer.concat(relay.seen.filter((own) => own.line === line).map(({ body }) => body));
  expect(sent(PUT_KEYS).equals(desk.read("deep/keys/eval.keys"))).toBe(true);
  expect(first.traffic.keyBytes).toBe(sent(PUT_KEYS).length);
  expect(sent(PUT_JOB).equals(Buffer.concat([first.traffic.ciphertexts, first.traffic.publicInputs]))).toBe(true);
  expect(Buffer.from(first.traffic.publicInputs).toString()).toBe('{"rate":1.25}');
  const secret = desk.read("deep/keys/secret.key").subarray(-200, -100);
  expect(relay.seen.some(({ body }) => body.includes(secret))).toBe(false);
  expect(statSync(desk.path("deep/keys/secret.key")).mode & 0o077).toBe(0);

  const again = await (await connect(relay.url, { keys })).query({ ...BILL, rate: 2 });
  expectValues(again.outputs.bill, [16]);
  expect(again.traffic.keyBytes).toBe(0);
});

test("the command and the package share a folder of keys", async ({ desk }) => {
  desk.compile("bill");
  const url = await desk.start();
  const query = (keys: string) =>
    desk.cer("query", url, "--keys", keys, "--input", "basket=[2,0,5]", "--input", "rate=1");
  query("theirs");
  const answer = await (await connect(url, { keys: desk.path("theirs") })).query(BILL);
  expectValues(answer.outputs.bill, [10]);
  expect(answer.traffic.keyBytes).toBe(0);

  await (await connect(url, { keys: desk.path("ours") })).query(BILL);
  const before = desk.read("ours/secret.key");
  expect(query("ours")).toMatch(/bill = (8\.000|7\.999)/);
  expect(desk.read("ours/secret.key").equals(before)).toBe(true);
  expect(readdirSync(desk.path("ours")).sort()).toEqual(readdirSync(desk.path("theirs")).sort());

  desk.cer("keygen", "bundle", "-o", "plain");
  const made = desk.read("plain/secret.key");
  expectValues((await (await connect(url, { keys: desk.path("plain") })).query(BILL)).outputs.bill, [10]);
  expect(desk.read("plain/secret.key").equals(made)).toBe(true);
  expect(readdirSync(desk.path("plain")).sort()).toEqual(readdirSync(desk.path("theirs")).sort());
});

test("queries at once, from two connections, end up with one set of keys", async ({ desk }) => {
  desk.compile("risk", ...TEST_RING);
  const url = await desk.start();
  const open = () => connect(url, { keys: desk.path("keys"), insecureTestRing: true });
  const [one, other] = await Promise.all([open(), open()]);
  const person = new File([PEOPLE_CSV], "people.csv");
  for (const answer of await Promise.all([one, one, other].map((server) => server.query({ person })))) {
    expectValues(answer.outputs.score, PEOPLE_SCORES);
  }
  expect(readdirSync(desk.folder).sort()).toEqual(["bundle", "keys", "state"]);
});

test("a cut upload goes on where it stopped", async ({ desk }) => {
  desk.compile("margin", "--insecure-test-ring", "--log-n", "13");
  const relay = await desk.serve();
  relay.spoil(PUT_KEYS, undefined, "cut", { status: 503 }, "lose the answer");
  const answer = await (await connect(relay.url, testRing())).query({ prices: [1, 5] });
  expectValues(answer.outputs.inverse, [0.25]);
  expect(relay.unused).toBe(0);
  const ranges = relay.seen.flatMap(({ headers }) => headers["content-range"] ?? []);
  expect(ranges.filter((range) => range.startsWith("bytes 0-"))).toHaveLength(1);
});

test("a job outlasts a full queue, a cut body and a lost answer, and runs once", async ({ desk }) => {
  desk.compile("risk", ...TEST_RING);
  const relay = await desk.serve();
  relay.spoil(PUT_JOB, { status: 429, headers: { "Retry-After": "0" } }, { status: 503 }, "cut", "lose the answer");
  relay.spoil(DELETE_JOB, { status: 502 });
  const reasons: (string | undefined)[] = [];
  const server = await connect(relay.url, testRing());
  const answer = await server.query(PERSON, { onProgress: ({ reason }) => reasons.push(reason) });
  expectValues(answer.outputs.score, [0.45]);
  expect(relay.unused).toBe(0);
  expect(relay.lines.filter((line) => line === PUT_JOB)).toHaveLength(4);
  expect(relay.lines.slice(-3)).toEqual(["GET /v1/jobs/JOB", DELETE_JOB, DELETE_JOB]);
  expect(reasons).toContain("the server says: not now");
});

test("a server that starts again with nothing is given the keys again", async ({ desk }) => {
  desk.compile("risk", ...TEST_RING);
  const relay = await desk.serve();
  const server = await connect(relay.url, testRing());
  const first = await server.query(PERSON);
  relay.spoil(PUT_JOB, async () => {
    await desk.killServers();
    rmSync(desk.path("state"), { recursive: true });
    relay.target = await desk.start();
  });
  const second = await server.query(PERSON);
  expectValues(second.outputs.score, [0.45]);
  expect(second.traffic.keyBytes).toBe(first.traffic.keyBytes);

  await desk.killServers();
  await expectRefusal(connect(relay.url, testRing()), "unreachable", relay.url);
  relay.target = await desk.start();
  const impatient = await connect(relay.url, { ...testRing(), patience: 0.2 });
  await desk.killServers();
  await expectRefusal(impatient.query(PERSON), "unreachable", relay.url);
});

test("the job is deleted before decryption, and a flag causes no request", async ({ desk }) => {
  desk.compile("margin", ...TEST_RING);
  const relay = await desk.serve();
  const server = await connect(relay.url, testRing());
  let before: string[] | undefined;
  const onProgress = ({ stage }: Progress) => {
    before ??= stage === "decrypting" ? relay.lines : undefined;
  };
  const error: unknown = await server.query({ prices: [6, 6] }, { onProgress }).catch((error: unknown) => error);
  expect(error).toBeInstanceOf(FlaggedError);
  expectValues((error as FlaggedError).result.outputs.inverse, [NaN]);
  expect(before?.at(-1)).toBe(DELETE_JOB);
  await fetch(`${relay.url}/healthz`);
  expect(relay.lines).toEqual([...(before ?? []), "GET /healthz"]);
});

test("a query that is stopped takes its job off the server", async ({ desk }) => {
  desk.compile("risk", ...TEST_RING);
  const relay = await desk.serve();
  const stop = new AbortController();
  relay.spoil(PUT_JOB, () => stop.abort(new Error("enough")));
  const server = await connect(relay.url, testRing());
  await expect(server.query(PERSON, { signal: stop.signal })).rejects.toThrow("enough");
  expect(relay.lines.at(-1)).toBe(DELETE_JOB);
  expectValues((await server.query(PERSON)).outputs.score, [0.45]);
});

test("old keys are not used for a changed client.json", async ({ desk }) => {
  desk.compile("risk", ...TEST_RING);
  const relay = await desk.serve();
  const options = testRing();
  const old = await connect(relay.url, options);
  await old.query(PERSON);
  await desk.killServers();
  desk.compile("margin", ...TEST_RING);
  rmSync(desk.path("state"), { recursive: true });
  relay.target = await desk.start();

  relay.seen = [];
  await expectRefusal(old.query(PERSON), "changed", "since this connection was made");
  const fresh = await connect(relay.url, options);
  await expectRefusal(fresh.query({ prices: [1, 5] }), "changed", "not the one that these keys were made for");
  expect(new Set(relay.lines)).toEqual(new Set(["GET /v1/model", "GET /v1/client.json"]));
  expect(await fresh.keyInfo()).toMatchObject({ stale: true });
  expect(await fresh.forgetKeys()).toBe(true);
  expectValues((await fresh.query({ prices: [1, 5] })).outputs.total, [6]);
});

test("a token goes to its own server alone", async ({ desk }) => {
  desk.compile("bill");
  const token = "a-token-that-is-long-enough-for-a-test";
  writeFileSync(desk.path("tokens"), token + "\n", { mode: 0o600 });
  const relay = await desk.serve("--tokens", "tokens");
  const keys = memoryStore();
  await expectRefusal(connect(relay.url, { keys }), "unauthorized", "token");
  await expectRefusal(connect(relay.url, { keys, token: "wrong" }), "unauthorized", "token");
  await expectRefusal(connect(relay.url, { keys, token: "zwei\nZeilen" }), "unauthorized", "no spaces");
  expectValues((await (await connect(relay.url, { keys, token })).query(BILL)).outputs.bill, [10]);

  relay.spoil("GET /v1/model", { status: 307, headers: { Location: `${relay.url}/elsewhere` } });
  await expectRefusal(connect(relay.url, { keys, token }), "server", "redirects");
  expect(relay.lines).not.toContain("GET /elsewhere");
  // The signal keeps a client that lacks the check from going anywhere.
  const far = connect("http://cer.invalid", { keys, token, signal: AbortSignal.abort() });
  await expectRefusal(far, "invalid", "use https");
});

test("what cannot work is refused before any key is made", async ({ desk }) => {
  desk.compile("bill", ...TEST_RING);
  const relay = await desk.serve();
  await expectRefusal(connect(relay.url, { keys: memoryStore() }), "insecure", "not secure");
  await expectRefusal(connect("localhost:8080", testRing()), "invalid", "starts with https://");
  await expectRefusal(connect(`${relay.url}/wrong`, testRing()), "server", "");
  const server = await connect(relay.url, testRing());
  await expectRefusal(server.query({ basket: [1, 2, 3] }), "invalid", "`rate` is not given");
  await expectRefusal(server.query({ ...BILL, tax: 1 }), "invalid", "`tax` is not one of");
  await expectRefusal(server.query({ ...BILL, rate: 3 }), "invalid", "outside its declared range");
  await expectRefusal(server.query({ ...BILL, basket: [1, 2, 30] }), "invalid", "outside its declared range");
  expect(await server.keyInfo()).toBeUndefined();

  mkdirSync(desk.path("letters"));
  writeFileSync(desk.path("letters/one.txt"), "Dear");
  const crowded = await connect(relay.url, { keys: desk.path("letters"), insecureTestRing: true });
  await expectRefusal(crowded.query(BILL), "storage", "empty or does not exist");
  expect(readdirSync(desk.path("letters"))).toEqual(["one.txt"]);
});

test("the guide's script prints what the guide says", async ({ desk }) => {
  const guide = readFileSync(join(HERE, "../../docs/guide/browser.md"), "utf8");
  const block = (start: string) => guide.split("```").find((text) => text.startsWith(start)) ?? "";
  writeFileSync(desk.path("score.cer"), block("\ninput "));
  desk.cer("compile", "score.cer", "-o", "bundle");
  const script = block("js\n")
    .slice(3)
    .replace("http://127.0.0.1:8080", await desk.start());
  writeFileSync(desk.path("app.mjs"), script);
  mkdirSync(desk.path("node_modules"));
  symlinkSync(join(HERE, ".."), desk.path("node_modules/cer-client"));
  const printed = execFileSync(process.execPath, ["app.mjs"], { cwd: desk.folder, encoding: "utf8" });
  expect(script).toContain(`; // ${printed}`);
});

test("a deep program runs on the few keys from which the server derives the rest", async ({ desk }) => {
  desk.compile("deep", "--insecure-test-ring", "--batch", "1");
  const server = await connect(await desk.start(), testRing());
  const { outputs, traffic } = await server.query({ x: Array<number>(512).fill(0.5) });
  expectValues(outputs.y, Array<number>(512).fill(0.75));
  expect(traffic.keyBytes).toBeLessThan((await server.client.keygen()).eval.size);
});

test("a public input that the server has is not asked for", async ({ desk }) => {
  desk.compile("bill", ...TEST_RING);
  const server = await connect(await desk.start("--input", "rate=2"), testRing());
  expect(server.inputs.map(({ name }) => name)).toEqual(["basket"]);
  await expectRefusal(server.query(BILL), "invalid", "`rate` is not one of");
  const { outputs, traffic } = await server.query({ basket: BILL.basket });
  expectValues(outputs.bill, [16]);
  expect(traffic.publicInputs).toHaveLength(0);
});
