// node wasi.mjs PROGRAM.wasm: runs it on this process's standard streams and environment.
import { readFileSync } from "node:fs";
import { setFlagsFromString } from "node:v8";
import { WASI } from "node:wasi";

setFlagsFromString("--no-turbo-fast-api-calls"); // with them, node 20's WASI can damage the heap of JavaScript

const wasi = new WASI({ version: "preview1", env: process.env, returnOnExit: true });
// An address from 2 GB on arrives as a negative number.
const unsigned = (value) => (typeof value === "number" ? value >>> 0 : value);
const calls = Object.entries(wasi.wasiImport).map(([name, call]) => [name, (...given) => call(...given.map(unsigned))]);
const imports = { wasi_snapshot_preview1: Object.fromEntries(calls) };
const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]), imports);
process.exitCode = wasi.start(instance);
