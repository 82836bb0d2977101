/** Numbers and messages, for people. */

import { messageOf } from "../lib/errors.js";

export function size(bytes: number): string {
  const units = ["bytes", "kB", "MB", "GB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1);
  return `${(bytes / 1000 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power] ?? ""}`;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** With one digit more than `within` vouches for, so that rounding adds at most a twentieth to the error. */
export function figure(value: number, within: number): string {
  if (Number.isInteger(value)) {
    return String(value);
  }
  const digits = Math.min(Math.max(1 - Math.floor(Math.log10(within)), 0), 100);
  return value.toFixed(digits).replace(/^-(?=[0.]*$)/, "");
}

/** The first few. */
export function listed(items: string[], most = 8): string {
  const more = items.length > most ? ` and ${items.length - most} more` : "";
  return items.slice(0, most).join(", ") + more;
}

/** The package's messages start in lower case, as the command's do. An address or a file's name stays as it is. */
export function sentence(error: unknown): string {
  return messageOf(error).replace(/^[a-z](?=[a-z]*(:? |$))/gm, (first) => first.toUpperCase());
}
