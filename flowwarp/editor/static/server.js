// Requests. Addresses are relative, since the page's own holds the secret.

export async function ask(route, body, method = "POST") {
  const isFile = body instanceof Blob;
  const headers = isFile ? {} : { "Content-Type": "application/json" };
  const options = body ? { method, headers, body: isFile ? body : JSON.stringify(body) } : {};
  const response = await fetch(route, options).catch(() => {
    throw new Error(
      "flowwarp edit cannot be reached. This browser keeps your work until it is back.",
    );
  });
  if (!response.ok)
    throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

// Runs a task one at a time. Calls that come meanwhile make it run once more.
export function latest(task) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    while (again) {
      again = false;
      await task();
    }
    running = false;
  };
}

const AHEAD = 200; // frames to fetch, and to keep
const PAUSE = 400; // ms after an edit, in which the server is left to the frames that are showing

// A canvas that shows one of the server's frames of a scene, and fetches the next ones early.
export class Reel {
  frames = new Map();

  constructor(route, canvas, onError) {
    Object.assign(this, { route, canvas, onError });
  }

  // `count` is how many of its frames differ.
  show(scene, frame, count) {
    const text = JSON.stringify(scene);
    if (text !== this.text)
      Object.assign(this, {
        text,
        scene,
        frames: new Map(),
        failed: false,
        edited: performance.now(),
      });
    Object.assign(this, { frame: frame % count, count });
    if (this.frames.has(this.frame)) this.draw(this.frames.get(this.frame));
    this.fill();
  }

  has(frame) {
    return this.failed || this.frames.has(frame % this.count);
  }

  fill = latest(async () => {
    const { scene, frames, count, frame: shown } = this;
    const wanted = Array.from({ length: Math.min(count, AHEAD) }, (_, n) => (shown + n) % count);
    const frame = wanted.find((n) => !frames.has(n));
    if (frame === undefined || this.failed) return;
    const early = this.edited + PAUSE - performance.now();
    if (frame !== shown && early > 0) {
      clearTimeout(this.timer);
      this.timer = setTimeout(this.fill, early);
      return;
    }
    for (const n of frames.keys()) if (!wanted.includes(n)) frames.delete(n);
    try {
      frames.set(frame, await (await ask(this.route, { scene, frame })).blob());
      // One that an edit has just outdated is still newer than what is showing.
      if (frame === (frames === this.frames ? this.frame : shown)) this.draw(frames.get(frame));
    } catch (error) {
      if (frames === this.frames) this.failed = true;
      if (this.failed) this.onError(error);
    }
    this.fill();
  });

  draw(blob) {
    if (blob === this.blob) return;
    this.blob = blob;
    this.paint();
  }

  paint = latest(async () => {
    const bitmap = await createImageBitmap(this.blob);
    Object.assign(this.canvas, { width: bitmap.width, height: bitmap.height });
    this.canvas.getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
  });
}
