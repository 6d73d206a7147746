/// <reference lib="es2020" />
/// <reference lib="esnext.disposable" />

export type DType =
  "float32" | "float16" | "float64" | "int8" | "uint8" | "int16" | "uint16" | "int32" | "uint32" | "int64" | "bool";

/** The elements of an output. float16 is widened to a Float32Array, and bool is a Uint8Array of 0 and 1. */
export type Data =
  | Float32Array
  | Float64Array
  | Int8Array
  | Uint8Array
  | Int16Array
  | Uint16Array
  | Int32Array
  | Uint32Array
  | BigInt64Array;

/** Dense and row-major. An output is a copy that the caller owns. */
export interface Tensor<T extends Data = Data> {
  data: T;
  shape: number[];
}

/** Floats are converted to other floats, and integers to other integers that can hold them. Raw bytes are not. */
export type Elements = (ArrayBufferView & ArrayLike<number | bigint>) | readonly (number | bigint | boolean)[];

/** RGBA bytes, as in an ImageData, for a model that has its own preprocessing. */
export interface Pixels {
  readonly data: ArrayBufferView & ArrayLike<number>;
  readonly width: number;
  readonly height: number;
}

/** An input needs no shape if its length settles that. */
export type Input =
  Elements | { readonly data: Elements; readonly shape: ArrayLike<number> } | Pixels | number | bigint | boolean;

export type Feed = Readonly<Record<string, Input>> | ReadonlyMap<string, Input>;

/** An input or an output. With a scale, an element q stands for `scale * (q - zeroPoint)`. */
export interface Port {
  readonly dtype: DType;
  /** A free size is null, or an input's hint if it has one. */
  readonly shape: readonly (number | null)[];
  readonly scale: number | null;
  readonly zeroPoint: number;
}

/** Bytes, a URL, a path in node, a Response or a Blob. */
export type Source =
  ArrayBufferLike | ArrayBufferView | string | { readonly href: string } | { arrayBuffer(): Promise<ArrayBuffer> };

export interface LoadOptions {
  /** One of several in the file. The default is the first. */
  network?: string;
  /** Of the model's random numbers. The default is 0. */
  seed?: number | bigint;
  /** weebill.wasm as a Source or a WebAssembly.Module, if it does not lie beside this module. */
  wasm?: Source | object;
}

export interface Step {
  /** The source model's nodes, a line each. */
  source: string;
  operation: string;
  kernel: string;
  multiplyAdds: number;
  seconds: number;
}

export interface Answer<T extends Data = Data> {
  /** In seconds from the stream's start, of the last sample that it has heard. */
  time: number;
  outputs: Record<string, Tensor<T>>;
}

export class WeebillError extends Error {
  private constructor();
  readonly code: "file" | "format" | "version" | "argument" | "shape" | "memory" | "data" | "closed" | "runtime";
}

declare class LoadedModel {
  readonly outputs: Readonly<Record<string, Port>>;
  /** In the model's order, which an object does not keep for names that are numbers. */
  readonly outputNames: readonly string[];
  readonly metadata: Readonly<Record<string, string>>;
  /** The names of the classes, if the model has them. */
  readonly labels: readonly string[] | null;
  /** Lets go of all the memory. Earlier outputs stay valid. */
  close(): void;
  [Symbol.dispose](): void;
}

/** A model that is ready to run. */
export class Session extends LoadedModel {
  private constructor();
  /** Verifies a .wb file, and keeps a copy of it. */
  static load(model: Source | PromiseLike<Source>, options?: LoadOptions): Promise<Session>;
  readonly inputs: Readonly<Record<string, Port>>;
  readonly inputNames: readonly string[];
  /** The names of all that the file has. */
  readonly networks: readonly string[];
  /** How many positions the cache holds, or null if no state of the model grows. */
  readonly cacheLength: number | null;
  /**
   * With `outputs`, only what those need is computed, and a later call for other outputs of an equal feed goes on
   * from there. `T` only asserts the outputs' type, as in `run<Float32Array>(feed)`.
   */
  run<T extends Data = Data>(feed: Feed, outputs?: readonly string[]): Record<string, Tensor<T>>;
  /** Runs the model, and gives the time of each step. */
  profile(feed: Feed): Step[];
  /** Clears the state that the model keeps from run to run, and empties its cache. */
  reset(): void;
  /** Starts the model's random numbers again. */
  setSeed(seed: number | bigint): void;
  /** Forgets the positions from `length` on, so that the next run goes on from there. */
  truncateCache(length: number): void;
}

/** Runs a model that was compiled with a sound preset. It keeps the windows' overlap and all the state. */
export class Stream extends LoadedModel {
  private constructor();
  static load(model: Source | PromiseLike<Source>, options?: LoadOptions): Promise<Stream>;
  readonly sampleRate: number;
  /** Takes any number of mono samples at `sampleRate`, and gives the answers that they complete. */
  push<T extends Data = Data>(samples: Int16Array | readonly number[]): Answer<T>[];
  /** Gives the answers that the end of a clip still needs, and starts a new stream. */
  finish<T extends Data = Data>(): Answer<T>[];
  /** Forgets all that was heard. */
  reset(): void;
}

export {};
