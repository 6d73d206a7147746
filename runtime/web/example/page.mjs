// Shows a photo or the camera, with the boxes that worker.mjs finds in it.

const LONGEST_SIDE = 4096; // phones refuse a larger canvas

const byId = (id) => document.getElementById(id);
const worker = new Worker(new URL("worker.mjs", import.meta.url), { type: "module" });

let hasModel = false;
let photo = null;
let camera = null;
let lastJob = Promise.resolve();

function ask(request, argument) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage([request, argument], [port2]);
  return new Promise((resolve, reject) => {
    port1.onmessage = ({ data }) => {
      port1.close();
      "error" in data ? reject(new Error(data.error)) : resolve(data.result);
    };
  });
}

function say(text, hasFailed = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("failed", hasFailed);
}

// Jobs take turns, so that boxes never land on another picture than their own.
function inTurn(failure, job) {
  lastJob = lastJob.then(job).catch((error) => {
    stopCamera();
    say(`${failure}: ${error.message}`, true);
  });
}

// Strings go in as text nodes, so a model's labels are never read as HTML.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function draw(image, objects) {
  const { width, height } = image;
  Object.assign(byId("frame"), { width, height }).getContext("2d").putImageData(image, 0, 0);
  byId("hint").hidden = true;
  byId("picture").hidden = false;
  byId("picture").style.setProperty("--aspect", width / height);
  byId("boxes").replaceChildren();
  byId("found").replaceChildren();
  for (const { x1, y1, x2, y2, score, index, label } of objects) {
    const percent = `${Math.round(100 * score)}%`;
    const box = element("div", element("span", element("bdi", label), ` ${percent}`));
    const row = element("li", element("bdi", label), element("span", percent));
    const shares = { left: x1 / width, top: y1 / height, width: (x2 - x1) / width, height: (y2 - y1) / height };
    for (const [side, share] of Object.entries(shares)) box.style[side] = `${100 * share}%`;
    for (const { style } of [box, row]) style.setProperty("--colour", `oklch(80% 0.16 ${150 + 137.5 * index})`);
    box.classList.toggle("high", shares.top < 0.08); // its label has no room above it
    byId("boxes").prepend(box); // the best lies on top
    byId("found").append(row);
  }
}

const scratch = document.createElement("canvas").getContext("2d", { willReadFrequently: true });

async function detect(source, sourceWidth, sourceHeight) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(sourceWidth, sourceHeight));
  const [width, height] = [sourceWidth, sourceHeight].map((size) => Math.ceil(size * scale));
  Object.assign(scratch.canvas, { width, height });
  scratch.drawImage(source, 0, 0, width, height);
  const image = scratch.getImageData(0, 0, width, height);
  const { objects, milliseconds } = hasModel ? await ask("detect", image) : { objects: [] };
  draw(image, objects);
  const count = `${objects.length} object${objects.length === 1 ? "" : "s"}`;
  say(hasModel ? `${count} in ${Math.round(milliseconds)} ms` : "Choose a model to find objects.");
}

function loadModel(model, failure) {
  inTurn(failure, async () => {
    say("Loading the model…");
    await ask("load", model);
    hasModel = true;
    say("The model is ready.");
    if (photo) await detect(photo, photo.width, photo.height);
  });
}

function showPhoto(file) {
  stopCamera();
  inTurn("The photo cannot be used", async () => {
    photo = await createImageBitmap(file);
    say("Looking…");
    await detect(photo, photo.width, photo.height);
  });
}

function followCamera(video) {
  inTurn("The camera's picture cannot be used", async () => {
    if (video !== camera) return;
    await detect(video, video.videoWidth, video.videoHeight);
    requestAnimationFrame(() => followCamera(video));
  });
}

// It waits for the user's permission, so it takes no turn.
async function startCamera() {
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  camera = video;
  byId("camera").textContent = "Stop the camera";
  try {
    if (!navigator.mediaDevices) throw new Error("the page must come from https or localhost");
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    if (video !== camera) return switchOff(video);
    await video.play();
    photo = null;
    followCamera(video);
  } catch (error) {
    if (video !== camera) return;
    stopCamera();
    say(`The camera cannot start: ${error.message}`, true);
  }
}

function switchOff(video) {
  for (const track of video?.srcObject?.getTracks() ?? []) track.stop();
}

function stopCamera() {
  switchOff(camera);
  camera = null;
  byId("camera").textContent = "Start the camera";
}

function open(file) {
  if (/\.wb$/i.test(file.name)) loadModel(file, "The model cannot be used");
  else showPhoto(file);
}

for (const input of [byId("photo"), byId("model")]) {
  input.onchange = () => {
    if (input.files.length) open(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
}
byId("camera").onclick = () => (camera ? stopCamera() : startCamera());
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  for (const file of event.dataTransfer.files) open(file);
};
worker.onerror = () => say("worker.mjs cannot start: the server must send .mjs files as text/javascript", true);

loadModel(new URL("../model.wb", import.meta.url).href, "Choose a model, since this folder's cannot be used");
