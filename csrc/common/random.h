// flowwarp's random stream. flowwarp/kernels/philox.py draws the same numbers.
//
// Nothing here branches or calls libm, so loops over it vectorise and every machine that rounds
// as IEEE 754 asks gives the same bits.
#pragma once

#include <cmath>

#include "common/portable.h"

namespace flowwarp {

// What a random number is for. Part of the counter, so that no two draws share one.
enum Draw : uint32_t {
  kLandedEdge = 0,  // counted by source pixel
  kPulledEdge = 1,  // counted by target pixel
  kNewPixel = 2,
  kFirstFrame = 3,
  kDegradation = 4,
};

constexpr int kGroup = 4;  // channels that one counter serves

// The draws of one batch item in one step.
struct Stream {
  uint64_t seed;
  uint32_t step;
  uint32_t item;
};

struct Words {
  uint32_t w0, w1, w2, w3;
};

// One pixel's values in neighbouring channels.
template <int Width>
struct alignas(Width * sizeof(float)) Pack {
  float v[Width];
};
using Quad = Pack<kGroup>;

// How philox_lanes() holds a word: in the lower half of a lane, with anything in the upper half.
// The CPU kernel has vector versions.
struct OneLane {
  using Lanes = uint64_t;
  FLOWWARP_HD static void spread(uint32_t word, Lanes& lanes) { lanes = word; }
  FLOWWARP_HD static void multiply(const Lanes& lanes, uint32_t factor, Lanes& product) {
    product = uint64_t{static_cast<uint32_t>(lanes)} * factor;
  }
};

// Philox4x32-10 (Salmon et al., 2011), on several counters at once.
template <class Ops, int Count>
FLOWWARP_HD void philox_lanes(uint64_t seed, typename Ops::Lanes (&counters)[Count][4]) {
  FLOWWARP_UNROLL
  for (uint32_t round = 0; round < 10; ++round) {
    typename Ops::Lanes key0, key1, p0, p1;
    Ops::spread(static_cast<uint32_t>(seed) + round * 0x9E3779B9u, key0);
    Ops::spread(static_cast<uint32_t>(seed >> 32) + round * 0xBB67AE85u, key1);
    FLOWWARP_UNROLL
    for (int i = 0; i < Count; ++i) {
      auto& c = counters[i];
      Ops::multiply(c[0], 0xD2511F53, p0);
      Ops::multiply(c[2], 0xCD9E8D57, p1);
      c[0] = (p1 >> 32) ^ c[1] ^ key0, c[1] = p1;
      c[2] = (p0 >> 32) ^ c[3] ^ key1, c[3] = p0;
    }
  }
}

FLOWWARP_HD Words philox(uint64_t seed, Words counter) {
  uint64_t c[1][4] = {{counter.w0, counter.w1, counter.w2, counter.w3}};
  philox_lanes<OneLane>(seed, c);
  return {static_cast<uint32_t>(c[0][0]), static_cast<uint32_t>(c[0][1]),
          static_cast<uint32_t>(c[0][2]), static_cast<uint32_t>(c[0][3])};
}

// sqrt(-2 ln u), for the u in (0, 1] that the word's top 30 bits give.
FLOWWARP_HD float normal_radius(uint32_t word) {
  // u = m 2^e with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh(s).
  constexpr int32_t kRootHalf = 0x3F3504F3;
  const int32_t bits = same_bits<int32_t>(static_cast<float>(static_cast<int32_t>(word >> 1 | 1)));
  const float halvings = static_cast<float>(31 - ((bits - kRootHalf) >> 23));
  const float m = same_bits<float>(((bits - kRootHalf) & 0x7FFFFF) + kRootHalf);
  const float s = (m - 1.0f) / (m + 1.0f), s2 = s * s;
  const float series = 4.0f + s2 * (4.0f / 3 + s2 * (4.0f / 5 + s2 * (4.0f / 7 + s2 * (4.0f / 9))));
  return sqrtf(halvings * 1.38629436f - s * series);
}

// Two standard normals from two words. The angle is angle_word / 2^32 of a turn.
FLOWWARP_HD void box_muller(uint32_t radius_word, uint32_t angle_word, float& z0, float& z1) {
  // Taylor series within an eighth of a turn of the nearest axis, then whole quarter turns.
  const uint32_t quarters = angle_word + (1u << 29);  // in the top two bits
  const float x = static_cast<float>(static_cast<int32_t>(angle_word << 2)) * 3.65729520e-10f;
  const float x2 = x * x;
  const float sine =
      x + x * x2 * (-1.0f / 6 + x2 * (1.0f / 120 + x2 * (-1.0f / 5040 + x2 * (1.0f / 362880))));
  const float cosine =
      1.0f + x2 * (-0.5f + x2 * (1.0f / 24 + x2 * (-1.0f / 720 + x2 * (1.0f / 40320))));
  const uint32_t radius = same_bits<uint32_t>(normal_radius(radius_word));
  const float signed_radius = same_bits<float>(radius ^ (quarters & 1u << 31));
  const bool odd = quarters & 1u << 30;
  z0 = signed_radius * (odd ? -sine : cosine);
  z1 = signed_radius * (odd ? cosine : sine);
}

FLOWWARP_HD Words counter(Stream stream, uint32_t kind, int32_t group, int32_t pixel) {
  return {static_cast<uint32_t>(pixel), 8 * static_cast<uint32_t>(group) + kind, stream.item,
          stream.step};
}

// One pixel's standard normals for channels 4 group to 4 group + 3.
FLOWWARP_HD Quad normals(Stream stream, uint32_t kind, int32_t group, int32_t pixel) {
  const Words words = philox(stream.seed, counter(stream, kind, group, pixel));
  Quad z;
  box_muller(words.w0, words.w1, z.v[0], z.v[1]);
  box_muller(words.w2, words.w3, z.v[2], z.v[3]);
  return z;
}

}  // namespace flowwarp
