// The toolbar, the keyboard, playback, and the hint that says what to do next.

import { byId, clamp, rounded } from "./dom.js";
import { drawPanel, removeKey } from "./panel.js";
import { Reel, ask } from "./server.js";
import { closePolygon, drawStage } from "./stage.js";
import * as store from "./store.js";
import { CAMERA, edit, fail, info, lastFrame, select, selected, state, update } from "./store.js";
import { drawTimeline } from "./timeline.js";

const backdrop = new Reel("backdrop", byId("backdrop"), fail);
const noise = new Reel("noise", byId("noise"), fail);

function hint() {
  const track = selected();
  if (state.mode === "outline")
    return "Drag a point to move it, or a faint one to add one. Right-click removes one. Click elsewhere when done.";
  if (state.mode === "draw") {
    return state.points.length < 3
      ? "Click around something that should move, or hold the button and draw around it."
      : "Click the first point, or press Enter, to finish. Backspace takes back a point.";
  }
  if (track?.id === CAMERA)
    return `Drag the picture, or use the sliders, to set the camera at frame ${state.frame}.`;
  if (track?.picture && state.frame === 0)
    return "Place and size the picture. Then choose a later frame below, and drag it again.";
  if (track && state.frame === 0 && track.keys.length > 1)
    return "The model starts from this frame, so a move here leaves a smear in it. Press Play, or choose a later frame.";
  if (track && track.keys.length < 2)
    return `Drag it to where it should be at frame ${state.frame}. The corners scale it, and the blue knob turns it.`;
  if (track)
    return "Press Play to see it. For a bend, choose another frame below and drag it again. Then save, and run the command.";
  return "Click a shape to move it, cut out another, or move the camera.";
}

function drawReels() {
  const scene = store.stored();
  noise.show(scene, state.frame, scene.frames);
  // Only the layers' shapes matter to what lies under them.
  const layers = scene.layers
    .filter(({ picture }) => !picture)
    .map(({ polygon, mask }) => ({ polygon, mask }));
  backdrop.show({ ...scene, layers }, state.frame, scene.camera.keys.length > 1 ? scene.frames : 1);
}

function drawBars() {
  Object.assign(byId("hint"), {
    textContent: state.error || hint(),
    className: state.error ? "error" : "",
  });
  byId("status").textContent = `${info.name}: ${store.isSaved() ? "saved" : "not saved"}`;
  byId("undo").disabled = !state.past.length;
  byId("redo").disabled = !state.future.length;
  byId("draw").ariaPressed = state.mode === "draw";
  byId("camera").ariaPressed = state.mode === "move" && state.selected === CAMERA;
  if (byId("command").textContent !== state.command) byId("command").textContent = state.command;
}

async function addPicture(file) {
  if (!file) return;
  try {
    const { name, width, height } = await (await ask("picture", file)).json();
    const filling = Math.min(info.crop.columns / width, info.crop.rows / height);
    const scale = clamp(rounded(clamp(1, filling / 6, filling / 2), 3), 0.001, 1000);
    const layer = store.newLayer({
      name: file.name.slice(0, 200),
      picture: name,
      keys: [{ frame: 0, scale }],
    });
    edit((scene) => scene.layers.push(layer));
    update({ frame: 0 });
    select(layer.id);
  } catch (error) {
    fail(error);
  }
}

async function saveAndCopy() {
  if (!(await store.save())) return;
  await navigator.clipboard.writeText(state.command).catch(fail);
  byId("copy").textContent = "Copied";
  setTimeout(() => (byId("copy").textContent = "Save and copy"), 1500);
}

const play = () => update({ playing: !state.playing, mode: "move" });
const step = (by) => update({ frame: clamp(state.frame + by, 0, lastFrame()), playing: false });
const dropPoint = () => update({ points: state.points.slice(0, -1) });
const undo = () =>
  state.mode === "draw" && state.points.length
    ? dropPoint()
    : store.travel(state.past, state.future);
const redo = () => store.travel(state.future, state.past);
const erase = () => (state.mode === "draw" ? dropPoint() : removeKey());
const leave = () => update({ mode: "move", points: [], error: "" });

const CLICKS = {
  draw: () => (state.mode === "draw" ? leave() : update({ mode: "draw", playing: false })),
  paste: () => byId("file").click(),
  camera: () => select(CAMERA),
  save: () => store.save(),
  copy: saveAndCopy,
  undo,
  redo,
  play,
};
const KEYS = {
  " ": play,
  arrowleft: () => step(-1),
  arrowright: () => step(1),
  enter: () => (state.mode === "draw" ? closePolygon() : leave()),
  escape: leave,
  backspace: erase,
  delete: erase,
  "ctrl+z": undo,
  "ctrl+shift+z": redo,
  "ctrl+y": redo,
  "ctrl+s": CLICKS.save,
};

for (const [id, action] of Object.entries(CLICKS)) byId(id).onclick = action;
addEventListener("keydown", (event) => {
  const held = event.ctrlKey || event.metaKey ? `ctrl+${event.shiftKey ? "shift+" : ""}` : "";
  const name = held + event.key?.toLowerCase();
  // A control that has the focus keeps its own keys.
  const isTyping = event.target.matches("input:not([type=range])");
  const isOperating = !held && event.target.matches("input, select, button:focus-visible");
  if (!KEYS[name] || ((isTyping || isOperating) && name !== "ctrl+s")) return;
  event.preventDefault();
  event.target.blur(); // which enters a number that was being typed
  KEYS[name]();
});
// A number that was being typed belongs to the frame and the layer that this click may leave.
addEventListener(
  "pointerdown",
  ({ target }) => target === document.activeElement || document.activeElement.blur(),
  true,
);
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
addEventListener("paste", (event) => addPicture(event.clipboardData.files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  addPicture(event.dataTransfer.files[0]);
});
byId("file").onchange = ({ target }) => addPicture(target.files[0]).then(() => (target.value = ""));
byId("prompt").oninput = ({ target }) => update({ prompt: target.value });

setInterval(() => {
  const next = (state.frame + 1) % state.scene.frames;
  if (state.playing && backdrop.has(next) && noise.has(next)) update({ frame: next });
}, 1000 / info.fps);

for (const draw of [drawStage, drawTimeline, drawPanel, drawBars, drawReels]) store.onChange(draw);
store.restore();
byId("prompt").value = state.prompt;
document.title = `${info.name} - flowwarp`;
