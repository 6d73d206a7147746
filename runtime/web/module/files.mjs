// Reads the model and weebill.wasm, in a browser or in node.

import { fail, kindOf, shown } from "./errors.mjs";
import { bytesOf } from "./elements.mjs";

const isNode = typeof globalThis.process?.versions?.node === "string";
const NODE_FILES = "node:fs/promises"; // not written in the import, where a bundler would look for it

export function titleOf(source, otherwise) {
  const title = typeof source === "string" ? source : (source?.href ?? source?.url ?? source?.name);
  return typeof title === "string" && title && !title.startsWith("data:") ? title : otherwise;
}

function failToRead(title, cause) {
  fail("file", `cannot read ${title}: ${cause?.cause?.message || cause?.message || shown(cause)}`, cause);
}

// A source may be the promise of a fetch, which fails without a network.
export const arrived = (source, title) => Promise.resolve(source).catch((cause) => failToRead(title, cause));

export async function read(source, title) {
  const isPlace = typeof source === "string" || kindOf(source) === "URL";
  const isBuffer = kindOf(source).endsWith("ArrayBuffer");
  if (!isPlace && !isBuffer && !ArrayBuffer.isView(source) && typeof source?.arrayBuffer !== "function") {
    fail("argument", `${title} must be given as bytes, a URL, a Response or a Blob, not ${shown(source)}`);
  }
  try {
    if (isBuffer) return new Uint8Array(source);
    if (ArrayBuffer.isView(source)) return bytesOf(source);
    if (isPlace && isNode && !/^(https?|data|blob):/i.test(source)) {
      const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ NODE_FILES);
      return await readFile(/^file:/i.test(source) ? new URL(source) : source);
    }
    const body = isPlace ? await fetch(source) : source;
    if (body.ok === false) throw new Error(`the server answered ${body.status} ${body.statusText}`.trim());
    return new Uint8Array(await body.arrayBuffer());
  } catch (cause) {
    failToRead(title, cause);
  }
}

export async function compiled(source) {
  const title = titleOf(source, "the option 'wasm'");
  let module = source;
  if (!(source instanceof WebAssembly.Module)) {
    module = await WebAssembly.compile(await read(source, title)).catch((cause) =>
      fail(
        "format",
        `${title} is not weebill.wasm, or WebAssembly with SIMD is not allowed here: ${cause.message}`,
        cause,
      ),
    );
  }
  const isOurs = WebAssembly.Module.exports(module).some(({ name }) => name === "wb_model_load_memory");
  return isOurs ? module : fail("format", `${title} is not weebill.wasm`);
}

let ownModule;

export function compiledOnce() {
  // Bundlers know this very form, and copy the file.
  ownModule ??= compiled(new URL("./weebill.wasm", import.meta.url)).catch((error) => {
    ownModule = undefined;
    throw error;
  });
  return ownModule;
}
