// Runs .wb files on weebill's runtime, compiled to WebAssembly. weebill.d.mts describes the interface.

// ---- Errors ----

// By wb_status.
const CODES = [null, "file", "format", "version", "argument", "shape", "memory", "data"];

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

function fail(code, message, cause) {
  throw new WeebillError(code, message, cause && { cause });
}

const kindOf = (value) => Object.prototype.toString.call(value).slice(8, -1); // also across frames and vm contexts
const shown = (value) =>
  typeof value === "string" ? `'${value}'` : Object(value) === value ? kindOf(value) : String(value);
const listed = (names) => [...names].map(shown).join(", ") || "no input";
const shapeText = (shape) => `[${shape.map((size) => size ?? "any").join(", ")}]`;
const product = (sizes) => sizes.reduce((a, b) => a * b, 1);

function wholeNumber(what, value, bits) {
  if ((typeof value === "bigint" || Number.isSafeInteger(value)) && value >= 0 && value < 2 ** bits)
    return BigInt(value);
  fail("argument", `${what} must be a whole number from 0 to 2**${bits} - 1, not ${shown(value)}`);
}

function checkedOptions(options, known) {
  if (kindOf(options) !== "Object") fail("argument", `the options must be an object, not ${shown(options)}`);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown !== undefined) fail("argument", `there is no option ${shown(unknown)}; expected ${listed(known)}`);
  return options;
}

// ---- Element types ----

// By wb_type. A float16 is held as its bits.
const TYPES = Object.entries({
  float32: Float32Array,
  float16: Uint16Array,
  float64: Float64Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  bool: Uint8Array,
});

const isTypedArray = (value) => ArrayBuffer.isView(value) && kindOf(value) !== "DataView";
const isList = (value) => isTypedArray(value) || Array.isArray(value);
const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
const arrayName = (data) => kindOf(data).replace("Clamped", "");

const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

function toHalf(value) {
  if (Number.isNaN(value)) return 0x7e00;
  single[0] = value;
  const sign = (singleBits[0] >>> 16) & 0x8000;
  const exponent = Math.max(((singleBits[0] >>> 23) & 255) - 113, 0);
  if (exponent > 29) return sign | 0x7c00;
  const steps = (Math.abs(value) * 2 ** 24) / (1 << exponent) + 2 ** 52 - 2 ** 52; // rounds a tie to even
  return sign | ((exponent << 10) + steps);
}

function fromHalf(bits) {
  const exponent = (bits >> 10) & 31;
  const fraction = bits & 1023;
  const steps = exponent ? (fraction + 1024) * (1 << (exponent - 1)) : fraction;
  return (bits & 0x8000 ? -1 : 1) * (exponent < 31 ? steps / 2 ** 24 : fraction ? NaN : Infinity);
}

// Several times as fast as `from` with a function.
function mapped(Type, values, convert) {
  const result = new Type(values.length);
  for (let i = 0; i < values.length; i++) result[i] = convert(values[i]);
  return result;
}

// Between floats, or between integers that fit. Anything else more likely lacks its preprocessing.
function converted({ name, dtype, Type, scale, zeroPoint }, data) {
  const given = arrayName(data);
  const isFloat = dtype.startsWith("float");
  if (given === Type.name && dtype !== "bool") return data;
  // A file or a pipe gives such bytes, and each would pass for a whole element.
  if (
    Type.BYTES_PER_ELEMENT > 1 &&
    (globalThis.Buffer?.isBuffer(data) || (given === "Uint8Array" && dtype === "int16"))
  ) {
    fail("argument", `input '${name}' must be ${dtype}, not raw bytes: decode them into a typed array (${Type.name})`);
  }
  const swapsSigns = given !== Type.name && data.BYTES_PER_ELEMENT === 1 && Type.BYTES_PER_ELEMENT === 1;
  if (given !== "Array" && (given.startsWith("Float") !== isFloat || swapsSigns)) {
    const hint = scale ? ` (quantized with scale ${+scale.toPrecision(6)} and zero point ${zeroPoint})` : "";
    fail("argument", `input '${name}' must be ${dtype}${hint}, not ${given}`);
  }
  const refuse = (value) => fail("argument", `input '${name}' must be ${dtype}, which cannot hold ${shown(value)}`);
  if (isFloat) {
    const round = dtype === "float16" ? toHalf : Number;
    return mapped(Type, data, (value) => (typeof value === "number" ? round(value) : refuse(value)));
  }
  const cell = new Type(1);
  return mapped(Type, data, (value) => {
    if (dtype === "bool" && typeof value === "boolean") return Number(value);
    if (typeof value !== "bigint" && !Number.isSafeInteger(value)) refuse(value);
    cell[0] = dtype === "int64" ? BigInt(value) : Number(value);
    return cell[0] == value && (dtype !== "bool" || value <= 1) ? cell[0] : refuse(value);
  });
}

// ---- Inputs ----

// An array that was transferred to another thread looks empty.
function attached(name, data) {
  try {
    if (!data.length) data.at(0);
  } catch (cause) {
    fail("argument", `input '${name}' has lost its memory, as after a transfer to a worker`, cause);
  }
  return data;
}

// Any form of an input, as its elements and, if it has one, its shape.
function unpacked(name, given, frameFormat) {
  if (["number", "bigint", "boolean"].includes(typeof given)) return { data: [given] };
  if (isList(given)) return { data: attached(name, given) };
  const { data, shape, width, height } = given ?? {};
  if (isList(data) && shape === undefined && width !== undefined)
    return fromPixels(name, data, width, height, frameFormat);
  if (isList(data) && shape === undefined) fail("argument", `input '${name}' lacks its shape: expected {data, shape}`);
  if (!isList(data) || !isList(shape)) {
    fail("argument", `input '${name}' must be a typed array, {data, shape} or an ImageData, not ${shown(given)}`);
  }
  const sizes = Array.from(shape, (size) => Number(wholeNumber(`a size of input '${name}'`, size, 31)));
  if (product(sizes) !== attached(name, data).length) {
    fail(
      "shape",
      `input '${name}' has ${data.length} elements, but its shape ${shapeText(sizes)} needs ${product(sizes)}`,
    );
  }
  const lacksChannels = sizes.length === 2 && /^(grey|nv12|nv21|i420)$/.test(frameFormat);
  return { data, shape: lacksChannels ? [...sizes, 1] : sizes };
}

function fromPixels(name, rgba, width, height, format) {
  if (!format) fail("argument", `input '${name}' takes no image: compile the model with --preprocess`);
  if (!/^(rgbx?|bgrx?|grey)$/.test(format)) {
    fail(
      "argument",
      `input '${name}' takes frames in ${format}, not an image in RGBA: compile the model with frame=rgb`,
    );
  }
  const [rows, columns] = [height, width].map((size) => Number(wholeNumber(`a side of input '${name}'`, size, 31)));
  if (arrayName(rgba) !== "Uint8Array" || attached(name, rgba).length !== rows * columns * 4) {
    const needed = `${rows * columns * 4} bytes of RGBA for ${columns}x${rows} pixels`;
    fail("shape", `input '${name}' needs ${needed}, not ${rgba.length} elements in ${kindOf(rgba)}`);
  }
  const channels = format === "grey" ? 1 : format.length;
  const shape = [rows, columns, channels];
  if (format === "rgbx") return { data: rgba, shape };
  const data = new Uint8Array(product(shape));
  const red = format.startsWith("bgr") ? 2 : 0;
  for (let from = 0, to = 0; from < rgba.length; from += 4, to += channels) {
    if (channels === 1) {
      data[to] = (19595 * rgba[from] + 38470 * rgba[from + 1] + 7471 * rgba[from + 2] + 32768) >> 16; // BT.601
    } else {
      data[to + red] = rgba[from];
      data[to + 1] = rgba[from + 1];
      data[to + 2 - red] = rgba[from + 2];
    }
  }
  return { data, shape };
}

// The shape that so many elements must have.
function settledShape({ name, accepted, hinted }, length) {
  const free = accepted.filter((size) => size === null).length;
  const fixed = product(accepted.filter((size) => size !== null));
  const expected = `its shape is ${shapeText(accepted)}`;
  if (!hinted.includes(null) && product(hinted) === length) return hinted;
  if (!free) fail("shape", `input '${name}' needs ${fixed} elements, not ${length}: ${expected}`);
  if (free > 1 || !fixed) fail("shape", `input '${name}' must be given as {data, shape}: ${expected}`);
  if (length % fixed)
    fail("shape", `input '${name}' needs a multiple of ${fixed} elements, not ${length}: ${expected}`);
  return accepted.map((size) => size ?? length / fixed);
}

function checkedInput(port, { data, shape = settledShape(port, data.length) }) {
  const { name, accepted } = port;
  if (shape.length !== accepted.length || accepted.some((size, axis) => size !== null && size !== shape[axis])) {
    fail("shape", `input '${name}' must have shape ${shapeText(accepted)}, not ${shapeText(shape)}`);
  }
  return { bytes: bytesOf(converted(port, data)), shape };
}

// ---- Files ----

const isNode = typeof globalThis.process?.versions?.node === "string";
const NODE_FILES = "node:fs/promises"; // not written in the import, where a bundler would look for it

function titleOf(source, otherwise) {
  const title = typeof source === "string" ? source : (source?.href ?? source?.url ?? source?.name);
  return typeof title === "string" && title && !title.startsWith("data:") ? title : otherwise;
}

function failToRead(title, cause) {
  fail("file", `cannot read ${title}: ${cause?.cause?.message || cause?.message || shown(cause)}`, cause);
}

// A source may be the promise of a fetch, which fails without a network.
const arrived = (source, title) => Promise.resolve(source).catch((cause) => failToRead(title, cause));

async function read(source, title) {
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

async function compiled(source) {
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

function compiledOnce() {
  // Bundlers know this very form, and copy the file.
  ownModule ??= compiled(new URL("./weebill.wasm", import.meta.url)).catch((error) => {
    ownModule = undefined;
    throw error;
  });
  return ownModule;
}

// ---- The runtime ----

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

// One instance and its model. WebAssembly's memory never shrinks, so only letting go of an instance gives it back.
class Runtime {
  api; // the exports
  model;
  networks; // the address of each name, by that name
  onAnswer;
  #ended;

  static async load(source, wasm) {
    const runtime = new Runtime();
    [source, wasm] = await Promise.all([arrived(source, "the model"), arrived(wasm, "the option 'wasm'")]);
    const title = titleOf(source, "the model");
    const [bytes, module] = await Promise.all([
      read(source, title),
      wasm === undefined ? compiledOnce() : compiled(wasm),
    ]);
    await runtime.#start(module);
    try {
      runtime.#loadModel(bytes);
    } catch (error) {
      fail(error.code ?? "file", `${title}: ${error.message}`);
    }
    return runtime;
  }

  async #start(module) {
    const imports = {
      weebill: { answer: (samples) => this.onAnswer(samples) },
      wasi_snapshot_preview1: {
        clock_time_get: (_clock, _precision, result) => {
          this.view(BigInt64Array, result, 1)[0] = BigInt(Math.round(performance.now() * 1e6));
          return 0;
        },
      },
    };
    const instance = await WebAssembly.instantiate(module, imports).catch((cause) =>
      fail(cause instanceof RangeError ? "memory" : "version", `weebill.wasm cannot start: ${cause.message}`, cause),
    );
    this.api = instance.exports;
    this.api._initialize();
  }

  #loadModel(bytes) {
    const address = this.allocate(bytes.length);
    this.view(Uint8Array, address, bytes.length).set(bytes);
    this.model = this.created(this.api.wb_model_load_memory, address, bytes.length);
    this.networks = new Map(this.all(this.api.wb_model_network, this.model).map((name) => [this.text(name), name]));
  }

  // It lasts only until the next call, which may grow the memory.
  view(Type, address, length) {
    return new Type(this.api.memory.buffer, address >>> 0, length);
  }

  text(address) {
    const rest = this.view(Uint8Array, address);
    return decoder.decode(rest.subarray(0, rest.indexOf(0)));
  }

  // What a getter gives for each index, up to NULL.
  all(getter, owner) {
    const items = [];
    for (let item; (item = getter(owner, items.length));) items.push(item);
    return items;
  }

  allocate(bytes) {
    return this.api.allocate(bytes) || fail("memory", `${bytes} bytes cannot be allocated`);
  }

  // Calls a function that gives a wb_status.
  check(call, ...values) {
    let status;
    try {
      status = call(...values);
    } catch (cause) {
      this.end(`the runtime has failed, so load the model again: ${cause.message}`); // its C stack was abandoned
      fail("runtime", this.#ended, cause);
    }
    if (status) fail(CODES[status] ?? "runtime", this.text(this.api.wb_error_message()));
  }

  // Calls a function whose last argument is the place for what it makes.
  created(call, ...values) {
    const place = this.allocate(4);
    try {
      this.check(call, ...values, place);
      return this.view(Int32Array, place, 1)[0];
    } finally {
      this.api?.release(place);
    }
  }

  checkOpen() {
    if (!this.api) fail("closed", this.#ended);
  }

  end(reason) {
    this.api = null;
    this.#ended ??= reason;
  }
}

// Memory in the runtime that grows to what it must hold.
class Block {
  #runtime;
  #address = 0;
  #capacity = -1;

  constructor(runtime) {
    this.#runtime = runtime;
  }

  reserve(bytes) {
    if (bytes > this.#capacity) {
      this.#runtime.api.release(this.#address);
      [this.#address, this.#capacity] = [0, -1];
      this.#address = this.#runtime.allocate(bytes);
      this.#capacity = bytes;
    }
    return this.#address;
  }

  fill(bytes) {
    const address = this.reserve(bytes.length);
    this.#runtime.view(Uint8Array, address, bytes.length).set(bytes);
    return address;
  }

  startsWith(bytes) {
    const held = this.#runtime.view(Uint8Array, this.#address, bytes.length);
    return bytes.every((byte, i) => byte === held[i]);
  }
}

// A wb_session.
class Network {
  #runtime;
  #blocks;
  #scratch;
  #sizes; // the inputs' present shapes, as text
  #asked; // the outputs that runs of only some have given for the present inputs

  constructor(runtime, name, seed) {
    if (!runtime.networks.has(name)) {
      fail("argument", `the file has no network named ${shown(name)}; it has ${listed(runtime.networks.keys())}`);
    }
    const { api } = runtime;
    this.#runtime = runtime;
    const handle = (this.handle = runtime.created(api.create_session, runtime.model, runtime.networks.get(name)));
    this.inputs = runtime.all(api.wb_input, handle).map((info) => this.#port(info));
    this.outputs = runtime.all(api.wb_output, handle).map((info) => this.#port(info));
    const keys = runtime.all(api.wb_metadata_key, handle);
    this.metadata = new Map(keys.map((key) => [runtime.text(key), runtime.text(api.wb_metadata(handle, key))]));
    this.#blocks = this.inputs.map(() => new Block(runtime));
    this.#scratch = new Block(runtime);
    this.#sizes = this.inputs.map((port) => shapeText(port.hinted)).join();
    this.setSeed(seed);
  }

  #shape(info) {
    const { api } = this.#runtime;
    const shape = [];
    for (let axis = 0; axis < api.tensor_rank(info); axis++) shape.push(api.tensor_size(info, axis));
    return shape;
  }

  #port(info) {
    const { api } = this.#runtime;
    const [dtype, Type] = TYPES[api.tensor_type(info)];
    const shape = this.#shape(info);
    return {
      info,
      name: this.#runtime.text(api.tensor_name(info)),
      dtype,
      Type,
      accepted: shape.map((size, axis) => ((api.tensor_free_axes(info) >> axis) & 1 ? null : size)),
      hinted: shape.map((size) => (size < 0 ? null : size)),
      scale: api.tensor_scale(info) || null,
      zeroPoint: api.tensor_zero_point(info),
    };
  }

  setSeed(seed) {
    this.#asked = null;
    this.#runtime.api.wb_set_seed(this.handle, seed);
  }

  run(given, wanted) {
    const runtime = this.#runtime;
    const inputs = this.inputs.map((port, i) => checkedInput(port, given[i]));
    const sizes = inputs.map(({ shape }) => shapeText(shape)).join();
    const asked = this.#asked;
    const goesOn =
      wanted &&
      asked &&
      sizes === this.#sizes &&
      !wanted.some((name) => asked.includes(name)) &&
      inputs.every(({ bytes }, i) => this.#blocks[i].startsWith(bytes));
    this.#asked = null;
    if (!goesOn) this.#bind(inputs, sizes);
    if (!wanted || !(goesOn || inputs.length)) runtime.check(runtime.api.wb_run, this.handle);
    if (!wanted) return this.read(this.outputs);
    const ports = this.outputs.filter(({ name }) => wanted.includes(name));
    const indices = this.#scratch.fill(bytesOf(Int32Array.from(ports, (port) => this.outputs.indexOf(port))));
    runtime.check(runtime.api.wb_run_outputs, this.handle, indices, ports.length);
    this.#asked = [...(goesOn ? asked : []), ...wanted];
    return this.read(ports);
  }

  #bind(inputs, sizes) {
    const runtime = this.#runtime;
    if (sizes !== this.#sizes) {
      this.#sizes = null;
      this.#resize(inputs.map(({ shape }) => shape));
      this.#sizes = sizes;
    }
    inputs.forEach(({ bytes }, i) =>
      runtime.check(runtime.api.wb_set_input, this.handle, i, this.#blocks[i].fill(bytes), bytes.length),
    );
  }

  // wb_resize takes an address for each input, of its sizes. Those come first here, for their alignment.
  #resize(shapes) {
    const runtime = this.#runtime;
    const sizes = BigInt64Array.from(shapes.flat(), BigInt);
    let address = this.#scratch.reserve(sizes.byteLength + 4 * shapes.length);
    const table = address + sizes.byteLength;
    runtime.view(BigInt64Array, address, sizes.length).set(sizes);
    shapes.forEach((shape, i) => {
      runtime.view(Int32Array, table, shapes.length)[i] = address;
      address += 8 * shape.length;
    });
    runtime.check(runtime.api.wb_resize, this.handle, table, 0);
  }

  // Copies, by name. Unlike an assignment, fromEntries makes a property even of __proto__.
  read(ports) {
    const { api } = this.#runtime;
    const copies = ports.map(({ info, name, dtype, Type }) => {
      const length = api.tensor_bytes(info) / Type.BYTES_PER_ELEMENT;
      const held = length ? this.#runtime.view(Type, api.tensor_data(info), length) : new Type();
      return [
        name,
        { data: dtype === "float16" ? mapped(Float32Array, held, fromHalf) : held.slice(), shape: this.#shape(info) },
      ];
    });
    return Object.fromEntries(copies);
  }
}

// ---- Sessions ----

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
