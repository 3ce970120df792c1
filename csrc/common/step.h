// One step's arguments and its per-pixel rules, for the CPU and CUDA kernels alike.
// docs/algorithm.md states the rules; q is noise, p density and d a source's number of edges.
#pragma once

#include "common/random.h"

namespace flowwarp {

constexpr int64_t kMaxPixels = 1 << 27;
constexpr int64_t kMaxSide = 1 << 21;
constexpr int64_t kMaxChannels = 1 << 16;
constexpr int64_t kMaxItems = 1 << 30;

// The shape [items, channels, height, width] of some noise, and which draws belong to it.
struct Batch {
  int32_t items, channels, height, width;
  uint64_t seed;
  uint32_t step;

  FLOWWARP_HD int64_t pixels() const { return int64_t{height} * width; }
  FLOWWARP_HD int32_t groups() const { return (channels + kGroup - 1) / kGroup; }
  FLOWWARP_HD int32_t channels_in(int32_t group) const {
    return lesser(kGroup, channels - kGroup * group);
  }
  FLOWWARP_HD Stream stream(int32_t item) const {
    return {seed, step, static_cast<uint32_t>(item)};
  }
};

// Contiguous tensors. Flows and offsets are in pixels: a plane of dx, then a plane of dy.
struct Tensors {
  const float* noise;
  const float* density;
  const float* flow;
  const float* backward_flow;  // null stands for -flow
  const float* offset;         // null stands for zero
  float* next_noise;
  float* next_density;
  float* next_offset;

  // Sources land along flow + offset. `at` counts through both planes.
  FLOWWARP_HD float landing_flow(int64_t at) const {
    return offset ? flow[at] + offset[at] : flow[at];
  }

  // Holes pull along pull_sign() * pull_flow().
  FLOWWARP_HD const float* pull_flow() const { return backward_flow ? backward_flow : flow; }
  FLOWWARP_HD float pull_sign() const { return backward_flow ? 1.0f : -1.0f; }

  FLOWWARP_HD Tensors of_item(const Batch& batch, int32_t item) const {
    const int64_t at = item * batch.pixels();
    return {noise + at * batch.channels,
            density + at,
            flow + 2 * at,
            backward_flow ? backward_flow + 2 * at : nullptr,
            offset ? offset + 2 * at : nullptr,
            next_noise + at * batch.channels,
            next_density + at,
            next_offset + 2 * at};
  }
};

// ---- Land and pull ----

constexpr int32_t kNowhere = -1;
constexpr int32_t kTicks = 256, kHalf = kTicks / 2;  // to a pixel

struct Destination {
  int32_t pixel;           // or kNowhere
  int32_t rest_x, rest_y;  // the ticks that rounding left over, plus kHalf: 0 to 255
};

// A length in ticks, plus kHalf. An unknown one (NaN, or 2^22 pixels and more) comes out as 2^22
// pixels one way or the other, which leaves any frame.
FLOWWARP_HD int32_t ticks_of(float pixels) {
  constexpr float kLimit = 2 * kMaxSide;
  const int32_t capped = lesser(same_bits<int32_t>(pixels), same_bits<int32_t>(kLimit));
  const float known = same_bits<float>(lesser<uint32_t>(capped, same_bits<uint32_t>(-kLimit)));
  return static_cast<int32_t>(floorf(known * kTicks + 0.5f)) + kHalf;
}

// Where (dx, dy) leads from pixel (x, y).
FLOWWARP_HD Destination follow(float dx, float dy, int32_t x, int32_t y, uint32_t width,
                               uint32_t height) {
  const int32_t ticks_x = ticks_of(dx), ticks_y = ticks_of(dy);
  const uint32_t to_x = x + (ticks_x >> 8), to_y = y + (ticks_y >> 8);
  const bool inside = (to_x < width) & (to_y < height);
  return {choose(inside, static_cast<int32_t>(to_y * width + to_x), kNowhere), ticks_x & 255,
          ticks_y & 255};
}

// ---- Split ----
//
// The kernels send along each edge its "share", X sqrt(d), which has unit variance:
//   share = Z + q / sqrt(d) - S / d.

struct Degree {
  float inverse, inverse_root;  // 1 / d and 1 / sqrt(d)
};

FLOWWARP_HD Degree degree_of(int32_t edges) {
  const float inverse = 1.0f / static_cast<float>(edges);
  return {inverse, sqrtf(inverse)};
}

// A share's terms other than Z. Taking S one Z at a time gives the same.
FLOWWARP_HD float scaled_source(float q, float inverse_root) { return q * inverse_root; }
FLOWWARP_HD float less_mean(float share, float s, float inverse) { return share - s * inverse; }

// ---- Merge and carry ----

FLOWWARP_HD float clamp_density(float p) {
  // Positive floats order as their bits do, and negative ones come before them.
  constexpr float kMax = 1 << 20;
  const int32_t bits = greater(same_bits<int32_t>(p), same_bits<int32_t>(1.0f / kMax));
  return choose(p != p, 1.0f, same_bits<float>(lesser(bits, same_bits<int32_t>(kMax))));
}

struct Edge {
  float density;  // a = p / d
  float weight;   // a / sqrt(d); above 2^-63, so that its square is a normal float
};

FLOWWARP_HD Edge edge_from(float source_density, Degree d) {
  const float a = clamp_density(source_density) * d.inverse;
  return {a, a * d.inverse_root};
}

// A target with several edges gets merge_scale(sum(weight^2)) * sum(weight * share). One with a
// lone edge gets that share as it is.
FLOWWARP_HD float merge_scale(float variance) { return 1.0f / sqrtf(variance); }

// From sum(a), which is zero for a new pixel.
FLOWWARP_HD float merged_density(float total) {
  return choose(total > 0, clamp_density(total), 1.0f);
}

// The new offset in pixels, from the sum of the rests of the edges that landed, if any. Half a
// tick absorbs rounding: the floored mean is exact up to 4096 edges in float, and beyond in double.
template <class Real>
FLOWWARP_HD float carry(Real rests, int32_t arrivals) {
  const Real inverse = 1 / static_cast<Real>(greater(arrivals, 1));
  const float mean = static_cast<float>(std::floor((rests + Real{0.5}) * inverse));
  return choose(arrivals > 0, (mean - kHalf) / kTicks, 0.0f);
}

}  // namespace flowwarp
