/** The package with no server: its files against the command's, and what it refuses. */

import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";

import { expect } from "@playwright/test";
import { FlaggedError, loadClient, toCsv, type Data, type Keys, type Progress, type Result } from "cer-client";

import {
  DEBTS,
  expectRefusal,
  expectValues,
  HERE,
  PEOPLE_CSV,
  PEOPLE_SCORES,
  test,
  TEST_RING,
  type Desk,
} from "./desk.js";

const INSECURE = { insecureTestRing: true };

/** Gives the encrypted result. */
async function run(desk: Desk, keys: Keys, query: Uint8Array, ...flags: string[]): Promise<Buffer> {
  writeFileSync(desk.path("eval.keys"), new Uint8Array(await keys.eval.arrayBuffer()));
  writeFileSync(desk.path("query.ct"), query);
  desk.cer("run", "bundle", "--keys", "eval.keys", "query.ct", "-o", "result.ct", "--device", "cpu", ...flags);
  return desk.read("result.ct");
}

test("the command takes the package's keys and ciphertexts, and both decrypt alike", async ({ desk }) => {
  const client = await loadClient(desk.compile("bill"));
  expect(client.model).toMatchObject({ secure: true, promise: "analysed", outputs: [{ name: "bill", shape: [] }] });
  for (const few of [false, true]) {
    const seen: Progress[] = [];
    const keys = await client.keygen({ few, onProgress: (progress) => seen.push(progress) });
    expect(seen.at(-1)?.done).toBeGreaterThan(0);
    expect(seen.at(-1)?.done).toBe(seen.at(-1)?.total);

    const query = await client.encrypt(few ? keys.secret : keys.public, { basket: [2, 0, 5] });
    const { outputs } = await client.decrypt(keys.secret, await run(desk, keys, query, "--input", "rate=1.25"));
    expectValues(outputs.bill, [10]);
    writeFileSync(desk.path("secret.key"), keys.secret);
    desk.cer("decrypt", "bundle", "--key", "secret.key", "result.ct", "-o", "bill.json");
    expect(JSON.parse(desk.read("bill.json").toString())).toEqual({ bill: outputs.bill?.data[0] });
    expect(desk.cer("inspect", "eval.keys")).toContain(await client.fingerprint(keys.secret));
  }
});

test("the package takes the command's keys, and no two of its keys or ciphertexts are alike", async ({ desk }) => {
  const client = await loadClient(desk.compile("bill", ...TEST_RING), INSECURE);
  desk.cer("keygen", "bundle", "-o", "keys", "--insecure-test-ring");
  const keys = {
    secret: desk.read("keys/secret.key"),
    public: desk.read("keys/public.key"),
    eval: new Blob([desk.read("keys/eval.keys")]),
  };
  const query = await client.encrypt(keys.secret, { basket: [1, 1, 1] });
  const result = await run(desk, keys, query, "--input", "rate=2");
  expectValues((await client.decrypt(keys.secret, result)).outputs.bill, [13]);

  // Each new worker has a new module, which must not start from the same state.
  const fresh = async () => {
    await client.close();
    return [(await client.keygen()).secret, await client.encrypt(keys.secret, { basket: [1, 1, 1] })];
  };
  const all = [...(await fresh()), ...(await fresh())].map((bytes) =>
    Buffer.from(bytes.subarray(-500)).toString("hex"),
  );
  expect(new Set(all).size).toBe(4);

  await expectRefusal(client.decrypt((await client.keygen()).secret, result), "invalid", "another set of keys");
  await expectRefusal(client.decrypt(keys.public, result), "invalid", "secret.key");
  await expectRefusal(client.decrypt(keys.secret, result.subarray(0, -9)), "invalid", "the result");
  await expectRefusal(client.decrypt(keys.secret, result, { flood: -1 }), "invalid", "whole number");
  const flooded = await client.decrypt(keys.secret, result, { flood: 4 });
  expect(flooded.warnings.join()).toContain("flooded");
  expect(flooded.outputs.bill?.within).toBeGreaterThan(1e-3);
  expectValues(flooded.outputs.bill, [13]);
});

test("a table is read in every form that people have it in", async ({ desk }) => {
  const client = await loadClient(desk.compile("risk", ...TEST_RING), INSECURE);
  const keys = await client.keygen();
  const unicode = `\ufeffage\t${DEBTS}\tteam\r\n30\t1.5\tKöln\r\nN/A\t-2\tops\r\n`;
  const forms: Data[] = [
    new File([PEOPLE_CSV], "People.CSV"),
    new File([gzipSync(PEOPLE_CSV)], "people.csv.gz"),
    new File([Buffer.from(unicode, "utf16le")], "people.txt"),
    { file: new File([readFileSync(join(HERE, "people.xlsx"))], "people.xlsx"), part: "People" },
    [
      { team: "Köln", age: 30, [DEBTS]: 1.5 },
      { team: "ops", age: null, [DEBTS]: -2 },
    ],
    [
      [30, 1.5, "Köln"],
      [NaN, -2, "ops"],
    ],
    { shape: [2, 3], data: new Float32Array([30, 1.5, 1, 40, -2, 0]) },
  ];
  for (const person of forms) {
    const result = await run(desk, keys, await client.encrypt(keys.secret, { person }));
    const { outputs } = await client.decrypt(keys.secret, result);
    expectValues(outputs.score, PEOPLE_SCORES);
    expectValues(outputs.squares, [900, 2.25, 1600, 4]);
    expect(outputs.squares).toMatchObject({ shape: [2, 2], stacked: true });
  }
});

test("bad data is refused with its place, and the client goes on", async ({ desk }) => {
  const client = await loadClient(desk.compile("risk", ...TEST_RING), INSECURE);
  const book = new File([readFileSync(join(HERE, "people.xlsx"))], "people.xlsx");
  const cases: [unknown, string][] = [
    [[17, 0, 0], "`person[0]` is 17.0, outside its declared range 18.0 .. 100.0"],
    [[20, 0, 0.5], "in steps of 1.0"],
    [[20, 0, "hr"], "`hr` is not one of the declared names"],
    [[20, null, 0], "element [1]"],
    [[Infinity, 0, 0], "Infinity is not a finite number"],
    [[20, 0], "the data has shape [2]"],
    [[], "empty"],
    ["people.csv", "not a number"],
    [undefined, "it is undefined"],
    [{ age: 20 }, "a list of records"],
    [{ shape: [3], data: [20, 0] }, "input `person`"],
    [{ shape: [-3], data: [] }, "[-3] is not a shape"],
    [{ shape: [3], data: [20, null, 0] }, "only numbers"],
    [{ shape: [3], data: [20, NaN, 0] }, "NaN"],
    [new File([`age,${DEBTS},team\n20,5%,ops\n`], "t.csv"), "t.csv: row 2, column 2"],
    [new File([], "t.csv"), "t.csv"],
    [new File(["PK"], "t.xlsx"), "not a workbook"],
    [new File(["PAR1"], "t.parquet"), "does not read Parquet"],
    [new File(["1"], "t.pdf"), "data must be in"],
    [book, "several sheets have numbers"],
  ];
  for (const [person, words] of cases) {
    await expectRefusal(client.check({ person: person as Data }), "invalid", words);
  }
  const many = { person: Array.from({ length: 5000 }, () => [20, 0, 0]) };
  const tooMany = client.encrypt((await client.keygen()).secret, many, { roomBytes: 1000 });
  await expectRefusal(tooMany, "invalid", "these 5000 samples would take about");
  await expectRefusal(client.check({ other: 1 }), "invalid", "`other` is not one of");
  // So many values would go to a temporary file in the command.
  expect(await client.check(many)).toBe(5000);
});

test("a test ring and a changed or foreign client.json are refused", async ({ desk }) => {
  const json = desk.compile("bill", ...TEST_RING).toString();
  await expectRefusal(loadClient(json), "insecure", "insecureTestRing");
  await expectRefusal(loadClient(json.replace('"basket"', '"casket"'), INSECURE), "invalid", "checksum");
  await expectRefusal(loadClient("<html>"), "invalid", "not a client.json");
});

test("a flagged value is never given as right", async ({ desk }) => {
  const client = await loadClient(desk.compile("margin", ...TEST_RING), INSECURE);
  const keys = await client.keygen();
  const prices = { shape: [2, 2], data: [1, 5, 6, 6] };
  const file = await run(desk, keys, await client.encrypt(keys.secret, { prices }));
  for (const keepFlagged of [false, true]) {
    const error: unknown = await client.decrypt(keys.secret, file, { keepFlagged }).catch((error: unknown) => error);
    expect(error).toBeInstanceOf(FlaggedError);
    const { result, message } = error as FlaggedError;
    expect(message).toContain("margin.cer:4");
    expect(result.flags).toMatchObject([{ output: "inverse", sample: 1 }]);
    expect(Number.isNaN(result.outputs.inverse?.data[1])).toBe(!keepFlagged);
    expectValues(result.outputs.total, [6, 12]);
    expect(toCsv(result)).toMatch(
      /^sample,inverse,total,"why flagged"\r\n0,0\.2\d+,[\d.]+,\r\n1,flagged,[\d.]+,".+"\r\n$/,
    );
  }
});

test("no name or reason from a server is a formula in the CSV", () => {
  const output = (name: string) => ({ name, shape: [1], within: 1, stacked: true, data: new Float64Array([-1.5]) });
  const names = ["=1+1", "@a", 'b";+c', " -d", "e,=f"];
  const result: Result = {
    outputs: Object.fromEntries(names.map((name) => [name, output(name)])),
    flags: [{ output: "@a", sample: 0, places: [], reason: "=cmd|x", remedy: "" }],
    promise: "analysed",
    warnings: [],
  };
  expect(toCsv(result).split("\r\n")).toEqual([
    `sample,"'=1+1","'@a","b"";'+c"," '-d","e,'=f","why flagged"`,
    `0,-1.5,flagged,-1.5,-1.5,-1.5,"'=cmd|x"`,
    "",
  ]);
});

test("a step can be stopped, and the next one runs", async ({ desk }) => {
  const client = await loadClient(desk.compile("margin", ...TEST_RING), INSECURE);
  const stop = new AbortController();
  const onProgress = ({ done }: Progress) => {
    if (done === 1) {
      stop.abort(new Error("enough"));
    }
  };
  const stopped = client.keygen({ signal: stop.signal, onProgress });
  const next = client.check({ prices: [1, 2] });
  await expect(stopped).rejects.toThrow("enough");
  expect(await next).toBe(1);
});

test("the packed package installs, has its types and its page, and lets Node exit", ({ desk }) => {
  desk.compile("bill");
  const cwd = desk.path("app");
  const call = (program: string, ...words: string[]) =>
    execFileSync(program, words, { cwd, encoding: "utf8", stdio: "pipe" });
  mkdirSync(cwd);
  writeFileSync(join(cwd, "package.json"), '{"type": "module"}');
  call("npm", "install", "--offline", "--no-audit", `./${call("npm", "pack", "--silent", join(HERE, "..")).trim()}`);
  const source = `import { loadClient } from "cer-client";
    const client = await loadClient(${JSON.stringify(desk.read("bundle/client.json").toString())});
    const samples: number = await client.check({ basket: [[1, 2, 3], [4, 5, 6]] });
    // @ts-expect-error: the types are not \`any\`.
    client.model.nothing;
    console.log(samples);`;
  writeFileSync(join(cwd, "app.ts"), source);
  call(join(HERE, "../node_modules/.bin/tsc"), "--strict", "--module", "nodenext", "--target", "es2022", "app.ts");
  expect(call(process.execPath, "app.js").trim()).toContain("2");
  expect(desk.read("app/node_modules/cer-client/dist/index.html").toString()).toContain("page/main.js");
});

test("a general client encrypts a table for a program that comes later", async ({ desk }) => {
  const table = "input pay: secret[8, 2] in 0 .. 10\n";
  writeFileSync(desk.path("table.cer"), table);
  desk.cer("compile", "table.cer", "--general", "--depth", "3", "-o", "general.json", "--insecure-test-ring");
  const client = await loadClient(desk.read("general.json"), INSECURE);
  expect(client.model.inputs).toMatchObject([{ name: "pay", shape: [2] }]);
  const keys = await client.keygen();
  const query = await client.encrypt(keys.secret, { pay: new File(["a,b\n1,2\n3,4\n5,6\n"], "pay.csv") });

  writeFileSync(desk.path("ask.cer"), table.replace("8", "3") + "output total = sum(pay, 0) within 0.01\n");
  desk.cer("compile", "ask.cer", "--compatible", "general.json", "-o", "bundle", "--insecure-test-ring");
  expectValues((await client.decrypt(keys.secret, await run(desk, keys, query))).outputs.total, [9, 12]);
});
