// The scene, its history, and what is selected. Poses between keys come from the server.

import { ask, latest } from "./server.js";

const opening = ask("scene");
opening.catch(({ message }) => (document.body.textContent = message));
export const info = await (await opening).json();
export const CAMERA = "camera";
const LAYER_REST = { x: 0, y: 0, rotate: 0, scale: 1 };
const CAMERA_REST = {
  pan: 0,
  tilt: 0,
  roll: 0,
  zoom: 1,
  dolly: 0,
  truck: 0,
  pedestal: 0,
  orbit: 0,
};
const DRAFT = `flowwarp:${info.id}`;

let lastId = 0;
export const newLayer = (layer) => ({ name: "", keys: [], ...layer, id: ++lastId });

function opened({ layers = [], camera = {}, ...rest }) {
  return { ...rest, layers: layers.map(newLayer), camera: { keys: [], ...camera, id: CAMERA } };
}

// As the file has it.
export function stored(scene = state.scene) {
  const plain = ({ id, ...rest }) => rest;
  return { ...scene, layers: scene.layers.map(plain), camera: plain(scene.camera) };
}

export const state = {
  scene: opened(info.scene),
  frame: 0,
  selected: null, // a layer's id, or CAMERA
  mode: "move", // or "draw", or "outline"
  points: [], // of the polygon that is being drawn
  layout: new Map(), // the server's shapes and poses, by id
  prompt: "",
  command: "",
  error: "",
  revision: info.revision,
  playing: false,
  past: [],
  future: [],
};
let savedText = info.saved ? JSON.stringify(stored()) : null;
let savedRevision = info.revision;
let lastGesture = null;

export const isSaved = () => JSON.stringify(stored()) === savedText;
export const lastFrame = () => state.scene.frames - 1;
export const tracks = (scene = state.scene) => [...scene.layers.toReversed(), scene.camera];
export const selected = (scene) => tracks(scene).find((track) => track.id === state.selected);
export const keyAt = (track, frame = state.frame) => track.keys.find((key) => key.frame === frame);

const listeners = [];
let isDue = false;
export const onChange = (listener) => listeners.push(listener);

export function update(changes = {}) {
  Object.assign(state, changes);
  state.frame = Math.min(state.frame, lastFrame());
  if (!selected()) state.selected = null;
  if (state.mode === "outline" && !selected()?.polygon) state.mode = "move";
  if (["scene", "prompt", "points", "revision"].some((name) => name in changes)) keepDraft();
  if ("scene" in changes || "prompt" in changes) lay();
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    for (const listener of listeners) listener();
  });
}

export const fail = (error) => update({ error: error.message, playing: false });

// Edits that share a gesture, such as one drag's, are undone together.
export function edit(change, gesture = {}) {
  const scene = structuredClone(state.scene);
  change(scene);
  if (JSON.stringify(scene) === JSON.stringify(state.scene)) return;
  if (gesture !== lastGesture) state.past.push(state.scene);
  lastGesture = gesture;
  update({ scene, future: [], error: "", playing: false });
}

export function travel(from, to) {
  if (!from.length) return;
  to.push(state.scene);
  lastGesture = null;
  update({ scene: from.pop(), error: "" });
  if (isSaved()) update({ revision: savedRevision });
}

export function poseOf(track, frame = state.frame) {
  const rest = track.id === CAMERA ? CAMERA_REST : LAYER_REST;
  const key = keyAt(track, frame);
  const values = key
    ? Object.keys(rest).map((name) => ({ ...key, x: key.move?.[0], y: key.move?.[1] })[name])
    : (state.layout.get(track.id)?.poses[frame] ?? []);
  return Object.fromEntries(
    Object.entries(rest).map(([name, usual], n) => [name, values[n] ?? usual]),
  );
}

// Makes a key at this frame if there is none. A track's first key also gets one to start from.
export function setPose(changes, gesture) {
  const { x, y, ...pose } = { ...poseOf(selected()), ...changes };
  edit((scene) => {
    const track = selected(scene);
    if (!track.keys.length && state.frame > 0) track.keys.push({ frame: 0 });
    if (!keyAt(track)) track.keys.push({ frame: state.frame, path: track.keys.at(-1)?.path });
    Object.assign(keyAt(track), pose, track.id === CAMERA ? {} : { move: [x, y] });
    track.keys.sort((a, b) => a.frame - b.frame);
  }, gesture);
}

// What does not move yet is first given its place at the end, since the start is the image.
export function select(id) {
  const track = tracks().find((one) => one.id === id);
  const isNew = track && !track.picture && !track.keys.length && state.frame === 0;
  update({ selected: id, mode: "move", ...(isNew && { frame: lastFrame() }) });
}

const lay = latest(async () => {
  const { scene, prompt } = state;
  try {
    const { layers, camera, command } = await (
      await ask("layout", { scene: stored(scene), prompt })
    ).json();
    const pairs = scene.layers.map((layer, n) => [layer.id, layers[n]]);
    update({ layout: new Map([...pairs, [CAMERA, camera]]), command });
  } catch (error) {
    if (scene === state.scene) fail(error);
  }
});

export async function save(overwrite = false) {
  const scene = stored();
  try {
    const reply = await ask("scene", { scene, revision: state.revision, overwrite }, "PUT");
    savedText = JSON.stringify(scene);
    savedRevision = (await reply.json()).revision;
    update({ revision: savedRevision, error: "" });
    return true;
  } catch (error) {
    if (error.status === 409 && confirm(`${error.message}. Replace it?`)) return save(true);
    fail(error);
    return false;
  }
}

// Each tab keeps its own draft. The one that was last edited is also kept for a new tab.
function keepDraft() {
  const { prompt, points, revision } = state;
  const isEdited = !isSaved() && (state.past.length || state.future.length);
  const draft = JSON.stringify({ prompt, points, revision, scene: isEdited ? stored() : null });
  const shared = localStorage.getItem(DRAFT);
  if (isEdited || shared === sessionStorage.getItem(DRAFT) || !JSON.parse(shared)?.scene)
    localStorage.setItem(DRAFT, draft);
  sessionStorage.setItem(DRAFT, draft);
}

// Undo leads from a draft back to the file. The depth map that the command was given is kept.
export function restore() {
  const draft = sessionStorage.getItem(DRAFT) ?? localStorage.getItem(DRAFT) ?? "{}";
  const { scene, revision, ...typed } = JSON.parse(draft);
  sessionStorage.setItem(DRAFT, draft);
  if (scene) {
    const { depth, inverse_depth } = state.scene.camera;
    const edited = opened({ ...scene, camera: { ...scene.camera, depth, inverse_depth } });
    Object.assign(state, { past: [state.scene], scene: edited, revision });
    if (revision !== info.revision)
      state.error = `This is your unsaved work, but ${info.name} has changed since. Undo shows the file.`;
  }
  const isEmpty = !state.scene.layers.length && !state.scene.camera.keys.length;
  const mode = isEmpty || typed.points?.length ? "draw" : "move";
  update({ ...typed, scene: state.scene, mode, selected: state.scene.layers.at(-1)?.id ?? null });
}
