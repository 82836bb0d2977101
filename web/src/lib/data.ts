/** Brings users' data into a form that can be posted to the worker. All reading and checking happens there. */

import { CerError, messageOf } from "./errors.js";
import type { Bytes, Data, Inputs } from "./types.js";

export type Posted = { input: string } & (
  | { kind: "file"; name: string; part: string | undefined; bytes: Bytes }
  | { kind: "tensor"; shape: Uint32Array; data: Float64Array }
  | { kind: "json"; text: string }
);

export function post(inputs: Inputs): Promise<Posted[]> {
  const each = Object.entries(inputs).map(async ([input, data]) => {
    try {
      return await postOne(input, data);
    } catch (cause) {
      throw new CerError("invalid", `input \`${input}\`: ${messageOf(cause)}`, { cause });
    }
  });
  return Promise.all(each);
}

async function postOne(input: string, data: Data | undefined): Promise<Posted> {
  if (data === undefined) {
    throw new Error("it is undefined");
  }
  if (typeof data !== "object" || data === null || Array.isArray(data)) {
    return { input, kind: "json", text: JSON.stringify(data, exactly) };
  }
  if (data instanceof File) {
    return postOne(input, { file: data });
  }
  if ("file" in data && data.file instanceof File) {
    const { name } = data.file;
    // A browser refuses a file that was saved again after it was chosen.
    const bytes = await data.file.arrayBuffer().catch((cause: unknown) => {
      throw new Error(`cannot read ${name}; if it has changed, choose it again`, { cause });
    });
    return { input, kind: "file", name, part: data.part, bytes: new Uint8Array(bytes) };
  }
  if ("shape" in data && "data" in data) {
    const shape = Uint32Array.from(data.shape);
    if (shape.some((length, axis) => length !== data.shape[axis])) {
      throw new Error(`[${data.shape.join(", ")}] is not a shape`);
    }
    // Float64Array would take `null` and an empty string for 0.
    if (Array.isArray(data.data) && !data.data.every((value) => typeof value === "number")) {
      throw new Error("`data` must hold only numbers");
    }
    return { input, kind: "tensor", shape, data: Float64Array.from(data.data) };
  }
  throw new Error("give a number, nested lists, a list of records, `{ shape, data }`, a File, or `{ file, part }`");
}

/** JSON would turn an infinity into `null`, which means a missing value, and a typed array into an object. */
function exactly(_: string, value: unknown): unknown {
  if (value === Infinity || value === -Infinity) {
    throw new Error(`${value} is not a finite number`);
  }
  return ArrayBuffer.isView(value) ? Array.from(value as Float64Array) : value;
}
