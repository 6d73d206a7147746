// The WebAssembly instance, its memory and its calls.

import { CODES, fail } from "./errors.mjs";
import { arrived, compiled, compiledOnce, read, titleOf } from "./files.mjs";

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

// One instance and its model. WebAssembly's memory never shrinks, so only letting go of an instance gives it back.
export class Runtime {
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
export class Block {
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
