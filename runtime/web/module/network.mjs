// Runs one network of a model.

import { fail, listed, shapeText, shown } from "./errors.mjs";
import { TYPES, bytesOf, fromHalf, mapped } from "./elements.mjs";
import { checkedInput } from "./inputs.mjs";
import { Block } from "./runtime.mjs";

// A wb_session.
export class Network {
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
