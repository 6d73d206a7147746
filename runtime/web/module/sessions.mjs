// The public classes.

import { checkedOptions, fail, kindOf, listed, shapeText, shown, wholeNumber } from "./errors.mjs";
import { checkedInput, unpacked } from "./inputs.mjs";
import { Block, Runtime } from "./runtime.mjs";
import { Network } from "./network.mjs";

function publicPorts(ports, shapeKey) {
  const described = ports.map((port) => {
    const { name, dtype, scale, zeroPoint } = port;
    return [name, Object.freeze({ dtype, shape: Object.freeze([...port[shapeKey]]), scale, zeroPoint })];
  });
  return Object.freeze(Object.fromEntries(described));
}

function labelsOf(metadata) {
  try {
    return Object.freeze(JSON.parse(metadata.get("classes")).map(String));
  } catch {
    return null; // there are none, or the source model has its own use for that key
  }
}

// What a Session and a Stream share.
class LoadedModel {
  #runtime;

  constructor(runtime, network) {
    if (!(runtime instanceof Runtime)) fail("argument", `use await ${new.target.name}.load(model) in place of new`);
    this.#runtime = runtime;
    this.outputs = publicPorts(network.outputs, "accepted");
    this.outputNames = Object.freeze(network.outputs.map(({ name }) => name));
    this.metadata = Object.freeze(Object.fromEntries(network.metadata));
    this.labels = labelsOf(network.metadata);
  }

  close() {
    this.#runtime.end("the session is closed");
  }

  [Symbol.dispose ?? Symbol.for("Symbol.dispose")]() {
    this.close();
  }
}

async function opened(source, options) {
  const { network, seed = 0, wasm } = checkedOptions(options, ["network", "seed", "wasm"]);
  const firstSeed = wholeNumber("seed", seed, 64);
  const runtime = await Runtime.load(source, wasm);
  const name = network ?? [...runtime.networks.keys()][0];
  return { runtime, name, seed: firstSeed, network: new Network(runtime, name, firstSeed) };
}

export class Session extends LoadedModel {
  #runtime;
  #main;
  #alternatives; // the ranks that each network takes, this one's first, and its name
  #opened; // networks, by name
  #seed;

  static async load(source, options = {}) {
    return new Session(await opened(source, options));
  }

  constructor({ runtime, name, seed, network } = {}) {
    super(runtime, network);
    this.#runtime = runtime;
    this.#main = network;
    this.#seed = seed;
    this.#opened = new Map([[name, network]]);
    this.#alternatives = [{ name, ranks: network.inputs.map((port) => port.accepted.length) }];
    for (const other of runtime.networks.keys()) {
      const [, base, ranks] = /^(.*):(\d(?:,\d)*)$/s.exec(other) ?? [];
      if (base === name) this.#alternatives.push({ name: other, ranks: ranks.split(",").map(Number) });
    }
    this.inputs = publicPorts(network.inputs, "hinted");
    this.inputNames = Object.freeze(network.inputs.map((port) => port.name));
    this.networks = Object.freeze([...runtime.networks.keys()]);
  }

  run(feed, outputs) {
    const given = this.#unpacked(feed);
    if (outputs !== undefined) {
      if (!Array.isArray(outputs)) fail("argument", `the outputs must be an array of names, not ${shown(outputs)}`);
      for (const name of outputs) {
        if (this.outputNames.includes(name)) continue;
        fail(
          "argument",
          `the model has no output named ${shown(name)}; it was compiled with ${listed(this.outputNames)}`,
        );
      }
    }
    return this.#networkFor(given).run(given, outputs);
  }

  profile(feed) {
    const given = this.#unpacked(feed);
    const network = this.#networkFor(given);
    const runtime = this.#runtime;
    const { api } = runtime;
    api.wb_set_profiling(network.handle, 1);
    try {
      network.run(given);
    } finally {
      runtime.api?.wb_set_profiling(network.handle, 0);
    }
    return runtime.all(api.wb_step, network.handle).map((step) => ({
      source: runtime.text(api.step_source(step)),
      operation: runtime.text(api.step_operation(step)),
      kernel: runtime.text(api.step_kernel(step)),
      multiplyAdds: api.step_multiply_adds(step),
      seconds: api.step_seconds(step),
    }));
  }

  reset() {
    for (const { handle } of this.#opened.values()) this.#api.wb_reset(handle);
  }

  setSeed(seed) {
    this.#runtime.checkOpen();
    this.#seed = wholeNumber("seed", seed, 64);
    for (const network of this.#opened.values()) network.setSeed(this.#seed);
  }

  get cacheLength() {
    const length = this.#api.wb_cache_length(this.#main.handle);
    return length < 0 ? null : Number(length);
  }

  truncateCache(length) {
    this.#runtime.check(this.#api.wb_truncate_cache, this.#main.handle, wholeNumber("a cache's length", length, 63));
  }

  get #api() {
    this.#runtime.checkOpen();
    return this.#runtime.api;
  }

  // In the model's order.
  #unpacked(feed) {
    this.#runtime.checkOpen();
    const names = this.inputNames;
    if (!["Object", "Map"].includes(kindOf(feed))) {
      fail("argument", `expected an object with an array for ${listed(names)}, not ${shown(feed)}`);
    }
    const byName = kindOf(feed) === "Map" ? feed : new Map(Object.entries(feed));
    if (byName.size !== names.length || !names.every((name) => byName.has(name))) {
      fail("argument", `the model takes ${listed(names)}, but was given ${listed(byName.keys())}`);
    }
    const { metadata } = this.#main;
    const formatOf = (name) => name === metadata.get("preprocess") && metadata.get("frame_format");
    return names.map((name) => unpacked(name, byName.get(name), formatOf(name)));
  }

  // An input without a shape is a vector if the model allows that.
  #networkFor(given) {
    if (this.#alternatives.length === 1) return this.#main;
    const ranks = given.map(({ shape }) => shape?.length);
    const fitting = this.#alternatives.filter((each) => each.ranks.every((rank, i) => rank === (ranks[i] ?? rank)));
    const { name } =
      fitting.find((each) => each.ranks.every((rank, i) => rank === (ranks[i] ?? 1))) ?? fitting[0] ?? {};
    if (name === undefined) {
      const allowed = this.#alternatives.map((each) => shapeText(each.ranks)).join(" or ");
      fail("shape", `the ranks of ${listed(this.inputNames)} must be ${allowed}, not ${shapeText(ranks)}`);
    }
    if (!this.#opened.has(name)) this.#opened.set(name, new Network(this.#runtime, name, this.#seed));
    return this.#opened.get(name);
  }
}

export class Stream extends LoadedModel {
  #runtime;
  #network;
  #samples;

  static async load(source, options = {}) {
    const { runtime, seed, network: clip } = await opened(source, options);
    const network = clip.metadata.has("sound_stream")
      ? new Network(runtime, clip.metadata.get("sound_stream"), seed)
      : clip;
    if (!network.metadata.has("stream_step")) {
      fail(
        "argument",
        "the model has no stream: compile it with a sound preset of --preprocess, and leave the count of samples free",
      );
    }
    return new Stream({ runtime, network });
  }

  constructor({ runtime, network } = {}) {
    super(runtime, network);
    this.#runtime = runtime;
    this.#network = network;
    this.#samples = new Block(runtime);
    this.sampleRate = Number(network.metadata.get("sound_rate"));
    this.push([]); // the runtime checks the network
  }

  push(samples) {
    this.#runtime.checkOpen();
    const port = { name: "samples", dtype: "int16", Type: Int16Array, accepted: [null], hinted: [null] };
    const { bytes } = checkedInput(port, unpacked(port.name, samples));
    return this.#answers(this.#runtime.api.push_samples, this.#samples.fill(bytes), bytes.length / 2);
  }

  finish() {
    this.#runtime.checkOpen();
    return this.#answers(this.#runtime.api.finish_samples);
  }

  reset() {
    this.#runtime.checkOpen();
    this.#runtime.api.wb_reset(this.#network.handle);
  }

  #answers(call, ...values) {
    const [network, answers] = [this.#network, []];
    this.#runtime.onAnswer = (heard) =>
      answers.push({ time: heard / this.sampleRate, outputs: network.read(network.outputs) });
    this.#runtime.check(call, network.handle, ...values);
    return answers;
  }
}
