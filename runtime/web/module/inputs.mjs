// The forms that an input may have, as bytes and a shape.

import { fail, kindOf, product, shapeText, shown, wholeNumber } from "./errors.mjs";
import { arrayName, bytesOf, converted, isList } from "./elements.mjs";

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
export function unpacked(name, given, frameFormat) {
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

export function checkedInput(port, { data, shape = settledShape(port, data.length) }) {
  const { name, accepted } = port;
  if (shape.length !== accepted.length || accepted.some((size, axis) => size !== null && size !== shape[axis])) {
    fail("shape", `input '${name}' must have shape ${shapeText(accepted)}, not ${shapeText(shape)}`);
  }
  return { bytes: bytesOf(converted(port, data)), shape };
}
