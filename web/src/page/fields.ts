/** An input that is typed, one element to a field. Its ranges are only shown here; encryption checks them. */

import type { Cell, Field, InputInfo, Values } from "../lib/browser.js";
import { make } from "./dom.js";

/** What the user must put right, and where. */
export class Mistake extends Error {
  constructor(
    message: string,
    readonly control: HTMLElement,
  ) {
    super(message);
  }
}

export interface Way<T> {
  element: HTMLElement;
  read(): T;
  /** Puts a refusal of what was read in the form's own names, if it is about one of its fields. */
  blame?(refusal: string): Mistake | undefined;
}

/** `id` starts the identifiers of its elements. */
export function typed(input: InputInfo, id: string): Way<Values> {
  const isScalar = input.shape.length === 0;
  const ways = input.fields.map((field, at) => {
    const element = isScalar ? input.name : `${input.name}[${at}]`;
    return one(field, element, input.columns[at] ?? element, `${id}-${at}`);
  });
  const read = () => {
    const cells = ways.map((way) => way.read());
    return isScalar ? (cells[0] ?? null) : cells;
  };
  const blame = (refusal: string) => ways.map((way) => way.blame?.(refusal)).find(Boolean);
  return { element: make("div", { className: "fields" }, ...ways.map((way) => way.element)), read, blame };
}

/** Refusals call it `element`, and its label is `name`. */
function one(field: Field, element: string, name: string, id: string): Way<Cell> {
  const isText = field.names.length > 0;
  const options = ["", ...field.names].map((text) => make("option", {}, text));
  // A field of type `number` would drop a decimal comma in silence, and read 1,5 as 15.
  const control = isText
    ? make("select", { id }, ...options)
    : make("input", { id, type: "text", inputMode: field.lo < 0 ? "text" : "decimal" });
  const grid = field.step > 0 ? ` in steps of ${field.step}` : "";
  const notes = [...(isText ? [] : [`${field.lo} to ${field.hi}${grid}`]), ...(field.optional ? ["optional"] : [])];
  const hint = make("p", { id: `${id}-hint`, className: "hint" }, notes.join(", "));
  control.setAttribute("aria-describedby", hint.id);

  const read = (): Cell => {
    const isEmpty = control instanceof HTMLSelectElement ? control.selectedIndex === 0 : control.value.trim() === "";
    if (isEmpty && !field.optional) {
      throw new Mistake(`“${name}” needs a value.`, control);
    }
    if (isEmpty) {
      return null;
    }
    if (control instanceof HTMLSelectElement) {
      return control.selectedIndex - 1;
    }
    const text = control.value.trim().replace("−", "-");
    // In 1,234 the comma could mark thousands.
    if (!/^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i.test(text) || /^[-+]?[1-9]\d{0,2},\d{3}$/.test(text)) {
      throw new Mistake(
        `“${name}” needs a plain number such as 1234.5, with no unit and no mark of thousands.`,
        control,
      );
    }
    return Number(text.replace(",", "."));
  };
  const subject = `input \`${element}\``;
  const blame = (refusal: string) =>
    refusal.startsWith(subject) ? new Mistake(`“${name}”${refusal.slice(subject.length)}.`, control) : undefined;
  const label = make("label", { htmlFor: id }, make("bdi", {}, name));
  return { element: make("div", {}, label, control, hint), read, blame };
}
