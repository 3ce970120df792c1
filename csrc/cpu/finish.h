// The stage that turns a chunk's sums into noise and density.
#pragma once

#include "cpu/draw.h"
#include "cpu/sweep.h"

namespace flowwarp::cpu {

// Starts a chunk's sums at minus zero: adding to that keeps every bit, the sign of zero too.
FLOWWARP_INLINE void clear_sums(const Sweep& sweep, int32_t slot) {
  for (int32_t p = 0; p < sweep.planes(); ++p) {
    float* sums = reinterpret_cast<float*>(sweep.plane(p) + slot);
    FLOWWARP_SIMD
    for (int32_t i = 0; i < kGroup * kChunk; ++i) sums[i] = -0.0f;
  }
}

// Replaces what float sums and tallies made of the chunk's crowds.
inline void settle_crowds(Sweep& sweep, const Chunk& chunk) {
  for (int32_t i = 0; i < chunk.size; ++i) {
    if (*sweep.arrivals.at(chunk.slot + i) != kCrowd) continue;
    const Crowd crowd = sweep.crowds.extract(chunk.slot + i).mapped();
    Quad& total = sweep.plane(0)[chunk.slot + i];
    total.v[kDensity] = static_cast<float>(crowd.density);
    total.v[kVariance] = static_cast<float>(crowd.variance);
    if (!sweep.writes_state(chunk)) continue;
    float* offset = sweep.io.next_offset + chunk.first + i;
    offset[0] = carry(crowd.rests_x, crowd.edges);
    offset[sweep.batch.pixels()] = carry(crowd.rests_y, crowd.edges);
  }
}

template <int Width, int Bits>
FLOWWARP_INLINE void finish(Vectors<Bits> vectors, Sweep& sweep, const Chunk chunk) {
  if (!sweep.crowds.empty()) settle_crowds(sweep, chunk);
  const Batch batch = sweep.batch;
  const uint8_t* arrivals = sweep.arrivals.at(chunk.slot);
  const Quad* totals = sweep.plane(0) + chunk.slot;
  alignas(64) float unused[kChunk], scale[kChunk];
  float* density = sweep.writes_state(chunk) ? sweep.io.next_density + chunk.first : unused;
  float* noise = sweep.io.next_noise + chunk.first;

  // New pixels are those whose density is still minus zero.
  Selection fresh;
  FLOWWARP_SIMD
  for (int32_t i = 0; i < chunk.size; ++i) fresh.marks[i] = arrivals[i];
  int32_t any = 0;
  FLOWWARP_SIMD
  for (int32_t i = 0; i < chunk.size; ++i) {
    const bool merged = fresh.marks[i] > kLone;
    const float factor = merge_scale(choose(merged, totals[i].v[kVariance], 1.0f));
    if (Width == 1) {
      noise[i] = factor * choose(merged, totals[i].v[kWeightedShare], totals[i].v[kShare]);
    } else {
      scale[i] = factor;
    }
    density[i] = merged_density(totals[i].v[kDensity]);
    any |= fresh.marks[i] = same_bits<int32_t>(totals[i].v[kDensity]);
  }
  if (any < 0) fresh.list(vectors, chunk.size);

  for (int32_t g = 0; g < sweep.part.groups; ++g) {
    const int32_t group = sweep.part.first_group + g;
    float* out[Width];
    for (int c = 0; c < Width; ++c) {
      out[c] = c < batch.channels_in(group) ? noise + sweep.plane_start(group, c) : unused;
    }
    if constexpr (Width > 1) {
      const Quad* sums = sweep.plane(1 + g) + chunk.slot;
      FLOWWARP_SIMD
      for (int32_t i = 0; i < chunk.size; ++i) {
        FLOWWARP_UNROLL
        for (int c = 0; c < Width; ++c) out[c][i] = scale[i] * sums[i].v[c];
      }
    }
    draw<Width>(
        vectors, sweep.stream, kNewPixel, group, fresh.count,
        [&](int32_t k) FLOWWARP_LAMBDA { return chunk.first + fresh.index[k]; },
        [&](int32_t first, int32_t count, const NormalBlock& z) FLOWWARP_LAMBDA {
          for (int c = 0; c < Width; ++c) {
            FLOWWARP_SCALAR
            for (int32_t k = 0; k < count; ++k) out[c][fresh.index[first + k]] = z[c][k];
          }
        });
  }
}

}  // namespace flowwarp::cpu
