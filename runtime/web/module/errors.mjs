// The error that every failure throws, and the checks of arguments.

// By wb_status.
export const CODES = [null, "file", "format", "version", "argument", "shape", "memory", "data"];

export class WeebillError extends Error {
  name = "WeebillError";

  constructor(code, message, options) {
    // A name from a model must not steer a terminal.
    super(
      message.replace(/\p{Cc}/gu, (c) => `\\x${c.charCodeAt(0).toString(16).padStart(2, "0")}`),
      options,
    );
    this.code = code;
  }
}

export function fail(code, message, cause) {
  throw new WeebillError(code, message, cause && { cause });
}

export const kindOf = (value) => Object.prototype.toString.call(value).slice(8, -1); // also across frames and contexts
export const shown = (value) =>
  typeof value === "string" ? `'${value}'` : Object(value) === value ? kindOf(value) : String(value);
export const listed = (names) => [...names].map(shown).join(", ") || "no input";
export const shapeText = (shape) => `[${shape.map((size) => size ?? "any").join(", ")}]`;
export const product = (sizes) => sizes.reduce((a, b) => a * b, 1);

export function wholeNumber(what, value, bits) {
  if ((typeof value === "bigint" || Number.isSafeInteger(value)) && value >= 0 && value < 2 ** bits)
    return BigInt(value);
  fail("argument", `${what} must be a whole number from 0 to 2**${bits} - 1, not ${shown(value)}`);
}

export function checkedOptions(options, known) {
  if (kindOf(options) !== "Object") fail("argument", `the options must be an object, not ${shown(options)}`);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown !== undefined) fail("argument", `there is no option ${shown(unknown)}; expected ${listed(known)}`);
  return options;
}
