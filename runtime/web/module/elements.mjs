// The element types, and the conversions between them.

import { fail, kindOf, shown } from "./errors.mjs";

// By wb_type. A float16 is held as its bits.
export const TYPES = Object.entries({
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
export const isList = (value) => isTypedArray(value) || Array.isArray(value);
export const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
export const arrayName = (data) => kindOf(data).replace("Clamped", "");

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

export function fromHalf(bits) {
  const exponent = (bits >> 10) & 31;
  const fraction = bits & 1023;
  const steps = exponent ? (fraction + 1024) * (1 << (exponent - 1)) : fraction;
  return (bits & 0x8000 ? -1 : 1) * (exponent < 31 ? steps / 2 ** 24 : fraction ? NaN : Infinity);
}

// Several times as fast as `from` with a function.
export function mapped(Type, values, convert) {
  const result = new Type(values.length);
  for (let i = 0; i < values.length; i++) result[i] = convert(values[i]);
  return result;
}

// Between floats, or between integers that fit. Anything else more likely lacks its preprocessing.
export function converted({ name, dtype, Type, scale, zeroPoint }, data) {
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
