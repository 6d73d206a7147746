// What web.py gives each script.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";

export { assert };

// The action must throw, or reject with, one of weebill's own errors.
export async function refuses(action, code, message) {
  await assert.rejects(
    async () => action(),
    (error) => {
      assert.deepEqual([error.name, error.code], ["WeebillError", code], error.stack);
      assert.ok(error.message.includes(message), `${error.message}\nlacks: ${message}`);
      return true;
    },
    `nothing said: ${message}`,
  );
}

function decoded(_, value) {
  if (value?.$bytes === undefined) return value;
  return new globalThis[value.kind ?? "Uint8Array"](new Uint8Array(Buffer.from(value.$bytes, "base64")).buffer);
}

function encoded(_, value) {
  if (!ArrayBuffer.isView(value)) return value;
  return {
    $bytes: Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString("base64"),
    kind: value.constructor.name,
  };
}

export async function serve(body) {
  const result = await body(JSON.parse(await text(process.stdin), decoded));
  process.stdout.write(JSON.stringify(result ?? null, encoded));
}
