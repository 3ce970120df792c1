// The playhead, and a lane of keys for each layer and for the camera.

import { byId, clamp, drag, html } from "./dom.js";
import {
  CAMERA,
  edit,
  info,
  keyAt,
  lastFrame,
  select,
  selected,
  state,
  tracks,
  update,
} from "./store.js";

const ruler = byId("ruler");
let scrolledTo = null;

function at(frame, attributes, ...children) {
  const element = html("div", attributes, ...children);
  element.style.left = `${(100 * frame) / Math.max(lastFrame(), 1)}%`;
  return element;
}

function frameAt({ clientX }) {
  const { left, width } = ruler.getBoundingClientRect();
  return clamp(Math.round(((clientX - left) / width) * lastFrame()), 0, lastFrame());
}

export const nameOf = (track) => (track.id === CAMERA ? "Camera" : track.name || "Layer");

export function drawTimeline() {
  const gap = info.stride * Math.max(1, Math.ceil(lastFrame() / info.stride / 12));
  const ticks = Array.from({ length: Math.floor(lastFrame() / gap) + 1 }, (_, n) => n * gap);
  const now = at(state.frame, { class: "now" }, state.frame);
  ruler.replaceChildren(...ticks.map((frame) => at(frame, { class: "tick" }, frame)), now);
  const lanes = tracks().map((track) => {
    const keys = track.keys.map(({ frame }) =>
      at(frame, { class: "diamond", "data-key": frame, title: "Drag to retime" }),
    );
    const strip = html("div", { class: "track" }, at(state.frame, { class: "playhead" }), ...keys);
    const kind = track.id === state.selected ? "lane selected" : "lane";
    return html(
      "div",
      { class: kind, "data-id": track.id },
      html("span", {}, nameOf(track)),
      strip,
    );
  });
  byId("rows").replaceChildren(...lanes);
  if (scrolledTo !== state.selected)
    byId("rows").querySelector(".selected")?.scrollIntoView({ block: "nearest" });
  scrolledTo = state.selected;
  byId("play").textContent = state.playing ? "Pause" : "Play";
  if (document.activeElement !== byId("length")) byId("length").value = state.scene.frames;
}

function retime(frame) {
  const gesture = {};
  update({ frame });
  drag((event) => {
    const to = frameAt(event);
    if (keyAt(selected(), to)) return;
    edit((scene) => {
      keyAt(selected(scene)).frame = to;
      selected(scene).keys.sort((a, b) => a.frame - b.frame);
    }, gesture);
    update({ frame: to });
  });
}

byId("timeline").addEventListener("pointerdown", (event) => {
  const { target } = event;
  const id = target.closest(".lane")?.dataset.id;
  if (id) select(id === CAMERA ? id : Number(id));
  if (!target.closest(".track")) return;
  update({ playing: false, mode: "move" });
  if (target.dataset.key) return retime(Number(target.dataset.key));
  const scrub = (moved) => update({ frame: frameAt(moved) });
  scrub(event);
  drag(scrub);
});

// The keys keep their share of the length. Of two that meet, the later stays.
Object.assign(byId("length"), { min: info.stride + 1, step: info.stride }).addEventListener(
  "change",
  ({ target }) => {
    const last =
      info.stride * clamp(Math.round((target.value - 1) / info.stride), 1, 2000 / info.stride);
    const scaled = (frame) => Math.round((frame * last) / Math.max(lastFrame(), 1));
    const frame = scaled(state.frame);
    edit((scene) => {
      for (const track of tracks(scene)) {
        const moved = track.keys.map((key) => [
          scaled(key.frame),
          { ...key, frame: scaled(key.frame) },
        ]);
        track.keys = [...new Map(moved).values()];
      }
      scene.frames = last + 1;
    });
    target.value = last + 1;
    update({ frame });
  },
);
