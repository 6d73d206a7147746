// node race.mjs FOLDER SECONDS: times the entries that race.py has written there, and leaves the results beside them.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const ROUNDS = 7;
const WARM_UP_SECONDS = 1; // for the engine's optimizing compiler
const ARRAYS = { float32: Float32Array, int8: Int8Array, uint8: Uint8Array, int32: Int32Array, int64: BigInt64Array };

const require = createRequire(import.meta.url);
const [folder, seconds] = process.argv.slice(2);

// Each gives a function that runs the model, from typed arrays to typed arrays.
const LOADERS = {
  async weebill(model, inputs) {
    const { Session } = await import(pathToFileURL(join(folder, "weebill.mjs")));
    const session = await Session.load(model);
    const feed = new Map(inputs.map(({ name, data, shape }) => [name, { data, shape }]));
    return () => Object.values(session.run(feed)).map(({ data }) => data);
  },

  async onnxruntime(model, inputs) {
    const ort = require("onnxruntime-web");
    ort.env.wasm.numThreads = 1;
    const session = await ort.InferenceSession.create(model, { logSeverityLevel: 3 });
    const tensors = inputs.map(({ name, dtype, data, shape }) => [name, new ort.Tensor(dtype, data, shape)]);
    return async () => Object.values(await session.run(Object.fromEntries(tensors))).map(({ data }) => data);
  },

  async litert(model, inputs) {
    // It expects a worker, in which a script sets a global.
    globalThis.self = globalThis;
    globalThis.importScripts = (path) => {
      const script = `${readFileSync(path, "utf8")}; return ModuleFactory;`;
      globalThis.ModuleFactory = new Function("require", "__dirname", script)(require, dirname(path));
    };
    const { loadLiteRt, loadAndCompile, Tensor } = await import("@litertjs/core");
    await loadLiteRt(join(dirname(require.resolve("@litertjs/core")), "../wasm/"));
    const compiled = await loadAndCompile(model, { accelerator: "wasm", cpuOptions: { numThreads: 1 } });
    return async () => {
      const tensors = inputs.map(({ data, shape }) => new Tensor(data, shape));
      const outputs = await compiled.run(tensors);
      const arrays = outputs.map((tensor) => tensor.toTypedArray());
      for (const tensor of [...tensors, ...outputs]) tensor.delete();
      return arrays;
    };
  },
};

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const read = (name) => new Uint8Array(readFileSync(join(folder, name)));

async function medianTime(run, seconds) {
  const times = [];
  for (const end = performance.now() + 1000 * seconds; !times.length || performance.now() < end; ) {
    const start = performance.now();
    await run();
    times.push(performance.now() - start);
  }
  return median(times);
}

const results = {};
const racers = [];
for (const { file, engine, inputs } of JSON.parse(readFileSync(join(folder, "entries.json"), "utf8"))) {
  try {
    for (const [i, input] of inputs.entries()) input.data = new ARRAYS[input.dtype](read(`${file}.input${i}`).buffer);
    const run = await LOADERS[engine](read(file), inputs);
    for (const [i, data] of (await run()).entries()) writeFileSync(join(folder, `${file}.output${i}`), data);
    await medianTime(run, WARM_UP_SECONDS);
    racers.push({ file, run, times: [] });
  } catch (error) {
    results[file] = { error: String(error).split("\n")[0] };
  }
}
for (let round = 0; round < ROUNDS; round++) {
  for (const { run, times } of racers) times.push(await medianTime(run, seconds / ROUNDS));
}
for (const { file, times } of racers) results[file] = { ms: median(times) };
writeFileSync(join(folder, "results.json"), JSON.stringify(results));
