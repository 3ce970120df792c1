// The picture, its layers and their handles. Coordinates are the image's pixels.

import { byId, clamp, drag, rounded, set, svg } from "./dom.js";
import {
  CAMERA,
  edit,
  info,
  newLayer,
  poseOf,
  select,
  selected,
  setPose,
  state,
  update,
} from "./store.js";

const [HEIGHT, WIDTH] = info.size;
const NEAR = 9; // screen pixels within which a click is on a point
const stage = byId("stage");
const scene = set(byId("scene"), { viewBox: `0 0 ${WIDTH} ${HEIGHT}` });
const sprites = new Map(); // by id; an image that was rebuilt would flicker
let pointer = null;

const unit = () => 1 / scene.getScreenCTM().a; // image pixels to one of the screen's
const pathOf = (rings) => rings.map((ring) => `M${ring.join("L")}Z`).join("");
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

function pointAt({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(scene.getScreenCTM().inverse());
  return [rounded(x), rounded(y)];
}

// Its middle and its matrix at a frame, once the server has laid it out.
function placed(layer, frame) {
  const [left, top, right, bottom] = state.layout.get(layer.id).box;
  const { x, y, rotate, scale } = poseOf(layer, frame);
  const [cx, cy] = [(left + right) / 2, (top + bottom) / 2];
  const matrix = new DOMMatrix()
    .translate(cx + x, cy + y)
    .rotate(rotate)
    .scale(scale)
    .translate(-cx, -cy);
  return { middle: [cx + x, cy + y], matrix };
}

function sprite(layer) {
  if (!sprites.has(layer.id)) {
    const href = layer.picture
      ? `picture?${new URLSearchParams({ name: layer.picture })}`
      : "photo";
    const clip = svg("clipPath", { id: `clip${layer.id}` }, svg("path", {}));
    const image = svg("image", { href, preserveAspectRatio: "none", width: WIDTH, height: HEIGHT });
    if (!layer.picture) set(image, { "clip-path": `url(#clip${layer.id})` });
    sprites.set(
      layer.id,
      svg("g", {}, clip, image, svg("path", { class: "shape", "data-layer": layer.id })),
    );
  }
  const group = sprites.get(layer.id);
  const [clip, image, shape] = group.children;
  const { outline, box } = state.layout.get(layer.id);
  for (const path of [clip.firstChild, shape]) set(path, { d: pathOf(outline) });
  if (layer.picture)
    set(image, { x: box[0], y: box[1], width: box[2] - box[0], height: box[3] - box[1] });
  return set(group, {
    transform: placed(layer).matrix,
    class: layer.id === state.selected ? "selected" : "",
  });
}

function handle([cx, cy], kind, tip, index = 0, radius = 6) {
  const attributes = {
    cx,
    cy,
    r: radius * unit(),
    class: `handle ${kind}`,
    "data-kind": kind,
    "data-index": index,
  };
  return svg("circle", attributes, svg("title", {}, tip));
}

function poseHandles(layer) {
  const [x0, y0, x1, y1] = state.layout.get(layer.id).box;
  const { matrix } = placed(layer);
  // Around a small layer the handles stand back, so that it can still be grabbed.
  const [dx, dy] = [x1 - x0, y1 - y0].map((side) =>
    Math.max(0, (2 * NEAR * unit()) / poseOf(layer).scale - side / 2),
  );
  const [left, top, right, bottom] = [x0 - dx, y0 - dy, x1 + dx, y1 + dy];
  const at = (x, y) => Object.values(matrix.transformPoint({ x, y }).toJSON()).slice(0, 2);
  const corners = [at(left, top), at(right, top), at(right, bottom), at(left, bottom)];
  const knob = at((left + right) / 2, top - (24 * unit()) / poseOf(layer).scale);
  const trail = Array.from(
    { length: state.scene.frames },
    (_, frame) => placed(layer, frame).middle,
  );
  return [
    svg("path", {
      class: "guide thin",
      d: `${pathOf([corners])}M${at((left + right) / 2, top)}L${knob}`,
    }),
    svg("polyline", { class: "guide", points: trail.join(" ") }),
    ...layer.keys.map(({ frame }) => handle(trail[frame], "key", `Frame ${frame}`, frame, 5)),
    ...corners.map((corner) => handle(corner, "scale", "Scale")),
    handle(knob, "rotate", "Rotate", 0, 7),
  ];
}

function outlineHandles({ polygon }) {
  const between = (point, n) => point.map((value, axis) => (value + polygon.at(n - 1)[axis]) / 2);
  return [
    svg("path", { class: "guide", d: pathOf([polygon]) }),
    ...polygon.map((point, n) => handle(between(point, n), "middle", "Add a point", n, 4)),
    ...polygon.map((point, n) => handle(point, "point", "Drag, or right-click to remove", n, 5)),
  ];
}

function drawingHandles({ points }) {
  const line = svg("polyline", { class: "guide", points: [...points, pointer ?? []].join(" ") });
  return [
    line,
    ...points.map((point, n) => handle(point, n ? "drawn" : "first", "", n, n ? 3 : 7)),
  ];
}

export function drawStage() {
  const layer = selected();
  const isMoving = state.mode === "move";
  stage.className = isMoving && state.selected === CAMERA ? "camera" : state.mode;
  set(byId("photo"), { width: WIDTH, height: HEIGHT, visibility: isMoving ? "hidden" : "visible" });
  const groups = isMoving
    ? state.scene.layers.filter(({ id }) => state.layout.has(id)).map(sprite)
    : [];
  const shown = byId("layers").children;
  if (groups.length !== shown.length || groups.some((group, n) => group !== shown[n])) {
    byId("layers").replaceChildren(...groups);
  }
  let handles = [];
  if (state.mode === "draw") handles = drawingHandles(state);
  else if (state.mode === "outline") handles = outlineHandles(layer);
  else if (layer && layer.id !== CAMERA && state.layout.has(layer.id)) handles = poseHandles(layer);
  byId("handles").replaceChildren(...handles);
}

export function closePolygon() {
  if (state.points.length < 3) return update({ error: "A shape needs three points or more." });
  const layer = newLayer({ name: `Shape ${state.scene.layers.length + 1}`, polygon: state.points });
  edit((scene) => scene.layers.push(layer));
  update({ frame: 0, points: [] });
  select(layer.id);
}

// A click adds a point. A drag adds many, and closes the shape when it ends.
function draw(start) {
  const isNear = (a, b, reach = NEAR) => b && distance(a, b) < reach * unit();
  const add = (point) => update({ points: [...state.points, point], error: "" });
  if (state.points.length > 2 && [0, -1].some((n) => isNear(start, state.points.at(n))))
    return closePolygon();
  if (!isNear(start, state.points.at(-1))) add(start);
  const before = state.points.length;
  drag(
    (event) => isNear(pointAt(event), state.points.at(-1), 2 * NEAR) || add(pointAt(event)),
    () => state.points.length > before + 4 && closePolygon(),
  );
}

function adjustOutline(start, kind, index) {
  if (!kind) return update({ mode: "move" });
  const gesture = {};
  if (kind === "middle") edit((scene) => selected(scene).polygon.splice(index, 0, start), gesture);
  drag((event) => edit((scene) => (selected(scene).polygon[index] = pointAt(event)), gesture));
}

function dragPose(start, kind) {
  const [gesture, from] = [{}, poseOf(selected())];
  const middle = kind === "camera" ? null : placed(selected()).middle;
  const angle = (point) => (Math.atan2(point[1] - middle[1], point[0] - middle[0]) * 180) / Math.PI;
  const degrees = (state.scene.camera.fov ?? 60) / Math.max(WIDTH, HEIGHT) / (from.zoom ?? 1); // to a pixel
  let [last, turned] = [start, 0];
  const changes = {
    move: ([x, y]) => ({ x: rounded(from.x + x - start[0]), y: rounded(from.y + y - start[1]) }),
    scale: (point) => ({
      scale: rounded(
        clamp((from.scale * distance(point, middle)) / distance(start, middle), 0.01, 100),
        3,
      ),
    }),
    rotate: (point) => {
      turned += ((angle(point) - angle(last) + 540) % 360) - 180; // so that it can pass a half turn
      return { rotate: rounded(from.rotate + turned) };
    },
    camera: (point) => {
      const { x, y } = new DOMMatrix()
        .rotate(-from.roll)
        .transformPoint({ x: point[0] - start[0], y: point[1] - start[1] });
      return { pan: rounded(from.pan - x * degrees), tilt: rounded(from.tilt + y * degrees) };
    },
  };
  drag((event) => {
    const point = pointAt(event);
    if (last === start && distance(point, start) < 3 * unit()) return; // a click makes no key
    setPose(changes[kind](point), gesture);
    last = point;
  });
}

stage.addEventListener("pointerdown", (event) => {
  if (event.button) return;
  const [start, { kind, index, layer }] = [pointAt(event), event.target.dataset];
  update({ playing: false });
  if (state.mode === "draw") return draw(start);
  if (state.mode === "outline") return adjustOutline(start, kind, Number(index));
  if (kind === "key" && !poseIsHere(Number(index))) update({ frame: Number(index) });
  if (layer) select(Number(layer));
  if (kind || layer) dragPose(start, kind === "scale" || kind === "rotate" ? kind : "move");
  else if (state.selected === CAMERA) dragPose(start, "camera");
  else select(null);
});

// A key's dot lies on the layer's middle until it has moved, and then stands for the layer.
function poseIsHere(frame) {
  return distance(placed(selected(), frame).middle, placed(selected()).middle) < NEAR * unit();
}

stage.addEventListener("pointermove", (event) => {
  pointer = pointAt(event);
  if (state.mode === "draw") update();
});

stage.addEventListener("contextmenu", (event) => {
  const { kind, index } = event.target.dataset;
  if (kind !== "point") return;
  event.preventDefault();
  if (selected().polygon.length > 3)
    edit((scene) => selected(scene).polygon.splice(Number(index), 1));
});

const { top, left, rows, columns } = info.crop;
set(byId("cropped"), {
  d: `M-1e6,-1e6H1e6V1e6H-1e6Z M${left},${top}h${columns}v${rows}h${-columns}Z`,
});
new ResizeObserver(() => update()).observe(stage);
