// The controls of what is selected.

import { byId, clamp, html, rounded } from "./dom.js";
import { CAMERA, edit, info, keyAt, poseOf, selected, setPose, state, update } from "./store.js";
import { nameOf } from "./timeline.js";

const [HEIGHT, WIDTH] = info.size;
// A label, and the slider's ends and step. A typed number may go further.
const LAYER = {
  x: ["Right, px", -WIDTH, WIDTH, 1],
  y: ["Down, px", -HEIGHT, HEIGHT, 1],
  rotate: ["Rotate, °", -180, 180, 1],
  scale: ["Scale", 0.1, 3, 0.01],
};
const SHOT = {
  pan: ["Pan right, °", -45, 45, 0.5],
  tilt: ["Tilt up, °", -45, 45, 0.5],
  roll: ["Roll, °", -90, 90, 0.5],
  zoom: ["Zoom", 0.4, 3, 0.01],
  dolly: ["Dolly in", -0.8, 0.8, 0.01],
  truck: ["Truck right", -0.8, 0.8, 0.01],
  pedestal: ["Pedestal up", -0.8, 0.8, 0.01],
  orbit: ["Orbit right, °", -45, 45, 0.5],
};
let shown = null;

function control([name, [label, min, max, step]]) {
  const slider = html("input", { type: "range", name, min, max, step });
  const number = html("input", { type: "number", name, step, "aria-label": label });
  let gesture = {};
  slider.addEventListener("input", () => setPose({ [name]: slider.valueAsNumber }, gesture));
  slider.addEventListener("change", () => (gesture = {}));
  number.addEventListener(
    "change",
    () => number.value && setPose({ [name]: number.valueAsNumber }),
  );
  return html("label", {}, label, slider, number);
}

function show(input, value) {
  if (input !== document.activeElement || input.type === "range") input.value = value;
}

export function drawPanel() {
  const track = selected();
  byId("panel").hidden = !track || state.mode === "draw";
  if (!track) return;
  const [isCamera, key, pose] = [track.id === CAMERA, keyAt(track), poseOf(track)];
  const controls = isCamera ? SHOT : LAYER;
  if (shown !== controls) byId("pose").replaceChildren(...Object.entries(controls).map(control));
  shown = controls;
  for (const input of byId("pose").querySelectorAll("input"))
    show(input, rounded(pose[input.name], 3));
  byId("pose-title").textContent =
    `${nameOf(track)} at frame ${state.frame}${key ? ", a key" : ""}`;

  const index = state.scene.layers.indexOf(track);
  byId("layer-tools").hidden = isCamera;
  show(byId("name"), track.name ?? "");
  Object.assign(byId("outline"), {
    disabled: !track.polygon,
    ariaPressed: state.mode === "outline",
  });
  byId("raise").disabled = index === state.scene.layers.length - 1;
  byId("lower").disabled = index === 0;
  const isReached = key && key !== track.keys[0];
  Object.assign(byId("ease"), { disabled: !isReached, value: key?.ease ?? "linear" });
  Object.assign(byId("path"), {
    disabled: track.keys.length < 3,
    value: track.keys.some((k) => k.path === "smooth") ? "smooth" : "straight",
  });
  byId("unkey").disabled = !key;
  byId("depth").hidden = !isCamera || Boolean(track.depth || track.inverse_depth);
  byId("depth").textContent =
    "The image moves as a flat picture. For parallax, start the editor with --depth or --depth-model.";
}

export function removeKey() {
  if (selected())
    edit(
      (scene) =>
        (selected(scene).keys = selected(scene).keys.filter(({ frame }) => frame !== state.frame)),
    );
}

function reorder(by) {
  edit((scene) => {
    const from = scene.layers.indexOf(selected(scene));
    scene.layers.splice(
      clamp(from + by, 0, scene.layers.length - 1),
      0,
      ...scene.layers.splice(from, 1),
    );
  });
}

let naming = {};
byId("name").onfocus = () => (naming = {});
byId("name").oninput = ({ target }) =>
  edit((scene) => (selected(scene).name = target.value), naming);
byId("outline").onclick = () => update({ mode: state.mode === "outline" ? "move" : "outline" });
byId("raise").onclick = () => reorder(1);
byId("lower").onclick = () => reorder(-1);
byId("remove").onclick = () =>
  edit((scene) => scene.layers.splice(scene.layers.indexOf(selected(scene)), 1));
byId("ease").onchange = ({ target }) =>
  edit((scene) => (keyAt(selected(scene)).ease = target.value));
byId("path").onchange = ({ target }) =>
  edit((scene) => selected(scene).keys.forEach((key) => (key.path = target.value)));
byId("unkey").onclick = removeKey;
