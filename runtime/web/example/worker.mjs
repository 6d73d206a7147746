// Runs the detector away from the page's thread, which a run would otherwise block.
import { Session } from "../weebill.mjs";

let session;

const requests = {
  async load(model) {
    const loaded = await Session.load(model);
    if (!loaded.metadata.preprocess || !loaded.outputs.detections) {
      loaded.close();
      throw new Error("this page needs a detector that was compiled with --preprocess yolo --postprocess yolo");
    }
    session?.close();
    session = loaded;
  },

  detect(image) {
    const start = performance.now();
    const { data } = session.run({ [session.metadata.preprocess]: image }).detections;
    const milliseconds = performance.now() - start;
    const objects = [];
    for (let row = 0; row < data.length; row += 6) {
      const [x1, y1, x2, y2, score, index] = data.subarray(row, row + 6);
      objects.push({ x1, y1, x2, y2, score, index, label: session.labels?.[index] ?? `class ${index}` });
    }
    return { objects, milliseconds };
  },
};

onmessage = async ({ data: [request, argument], ports: [reply] }) => {
  try {
    reply.postMessage({ result: await requests[request](argument) });
  } catch (error) {
    reply.postMessage({ error: error.message });
  }
};
