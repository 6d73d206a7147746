// What a user of the types writes. docs/extending.md says how to check it.
import { type Port, Session, Stream, WeebillError } from "weebill";

using session = await Session.load(new URL("model.wb", import.meta.url), { network: "main", seed: 1n });
for (const source of ["a.wb", new ArrayBuffer(1), new Uint8Array(1), new Blob([]), fetch("a.wb")]) Session.load(source);

const { data, shape } = session.run<Float32Array>({ images: new ImageData(2, 2) }, ["detections"]).detections;
const label: string | undefined = session.labels?.[data[5] * shape[0]];
const port: Port = session.inputs[session.inputNames[0]];
session.run({ a: new Float32Array(2), b: [1n], c: true, d: { data, shape }, e: session.run(new Map()).y });

const stream = await Stream.load("words.wb", { wasm: new WebAssembly.Module(new ArrayBuffer(8)) });
const times: number[] = stream.push(new Int16Array(9)).map(({ time }) => time);
const isMissing = (error: unknown) => error instanceof WeebillError && error.code === "file";

// @ts-expect-error
new Session();
// @ts-expect-error
session.run({ x: "text" });
// @ts-expect-error
session.run({ x: { data } });
// @ts-expect-error
stream.push(new Float32Array(9));
// @ts-expect-error
Session.load("a.wb", { threads: 2 });
