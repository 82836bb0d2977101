/** A result as rows and columns, for a page or a spreadsheet. */

import type { Output, Result } from "./types.js";

/** `value` is NaN if it is flagged, whatever the result holds. */
export interface Figure {
  value: number;
  within: number;
}

export interface Row {
  /** The sample's number, or the element's name. */
  label: string;
  figures: Figure[];
  /** Why some of its figures are flagged. */
  reasons: string[];
}

/** Rows and names are made on demand, since a result can have millions. */
export interface Table {
  corner: string;
  width: number;
  height: number;
  heading(column: number): string;
  row(row: number): Row;
}

/** A row for each sample, or, where there is no axis of samples, for each element. */
export function tableOf(result: Result): Table {
  const outputs = Object.values(result.outputs);
  const reasons = new Map(result.flags.map((flag) => [`${flag.sample ?? 0} ${flag.output}`, flag.reason]));
  const elements = outputs.reduce((sum, output) => sum + sizeOf(output), 0);

  const locate = (element: number): [Output, number] => {
    for (const output of outputs) {
      if (element < sizeOf(output)) {
        return [output, element];
      }
      element -= sizeOf(output);
    }
    throw new RangeError("the result has no such element");
  };
  const row = (label: string, sample: number, places: [Output, number][]): Row => {
    const reason = (output: Output) => reasons.get(`${sample} ${output.name}`);
    const figures = places.map(([output, at]) => ({
      value: reason(output) === undefined ? (output.data[sample * sizeOf(output) + at] ?? NaN) : NaN,
      within: output.within,
    }));
    return { label, figures, reasons: [...new Set(places.flatMap(([output]) => reason(output) ?? []))] };
  };

  const name = (element: number) => nameOf(...locate(element));
  if (!outputs[0]?.stacked) {
    const own = (element: number) => row(name(element), 0, [locate(element)]);
    return { corner: "output", width: 1, height: elements, heading: () => "value", row: own };
  }
  const places = Array.from({ length: elements }, (_, element) => locate(element));
  const own = (sample: number) => row(String(sample), sample, places);
  return { corner: "sample", width: elements, height: outputs[0].shape[0] ?? 0, heading: name, row: own };
}

function shapeOf(output: Output): number[] {
  return output.shape.slice(output.stacked ? 1 : 0);
}

function sizeOf(output: Output): number {
  return shapeOf(output).reduce((product, length) => product * length, 1);
}

function nameOf(output: Output, element: number): string {
  const index: number[] = [];
  for (const length of shapeOf(output).reverse()) {
    index.unshift(element % length);
    element = Math.floor(element / length);
  }
  return index.length === 0 ? output.name : `${output.name}[${index.join(", ")}]`;
}

/**
 * All outputs in one CSV file with a header, in which no spreadsheet finds a formula. A flagged value is the word
 * `flagged`, and a last column then gives the reason.
 */
export function toCsv(result: Result): string {
  const table = tableOf(result);
  const notes = (text: string) => (result.flags.length > 0 ? [quote(text)] : []);
  const headings = Array.from({ length: table.width }, (_, column) => quote(table.heading(column)));
  const lines = [[table.corner, ...headings, ...notes("why flagged")].join(",")];
  for (let at = 0; at < table.height; at++) {
    const { label, figures, reasons } = table.row(at);
    const values = figures.map(({ value }) => (Number.isNaN(value) ? "flagged" : String(value)));
    lines.push([quote(label), ...values, ...notes(reasons.join(". "))].join(","));
  }
  return lines.join("\r\n") + "\r\n";
}

/** Where the list separator is not a comma, a spreadsheet ignores the quotes, so a cell can start after any separator. */
function quote(text: string): string {
  const inert = text.replace(/(?<=^|[,;|\s"])(?=[=+\-@＝＋－＠])/g, "'");
  return /^[\w.]*$/.test(inert) ? inert : `"${inert.replaceAll('"', '""')}"`;
}
