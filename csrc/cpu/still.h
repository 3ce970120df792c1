// Chunks in which nothing moves, as in most of a clip from a fixed camera. They are only copied.
#pragma once

#include "cpu/sweep.h"

namespace flowwarp::cpu {

// Whether each pixel's one edge leads to itself. It holds once the chunk's degrees are final.
FLOWWARP_INLINE bool is_still(const Sweep& sweep, const Chunk chunk) {
  if (!sweep.pulls[chunk.slot / kChunk].empty()) return false;
  const int32_t* slots = sweep.slots.at(chunk.slot);
  const uint8_t* arrivals = sweep.arrivals.at(chunk.slot);
  int32_t differences = 0;
  FLOWWARP_SIMD
  for (int32_t i = 0; i < chunk.size; ++i) {
    differences |= (slots[i] ^ (chunk.slot + i)) | (arrivals[i] ^ kLone);
  }
  return differences == 0;
}

// Takes the place of send and finish.
FLOWWARP_INLINE void copy(const Sweep& sweep, const Chunk chunk) {
  const Tensors& io = sweep.io;
  if (sweep.writes_state(chunk)) {
    const float* density = io.density + chunk.first;
    float* next_density = io.next_density + chunk.first;
    FLOWWARP_SIMD
    for (int32_t i = 0; i < chunk.size; ++i) next_density[i] = clamp_density(density[i]);
  }
  for (int32_t g = 0; g < sweep.part.groups; ++g) {
    const int32_t group = sweep.part.first_group + g;
    for (int c = 0; c < sweep.batch.channels_in(group); ++c) {
      const int64_t at = sweep.plane_start(group, c) + chunk.first;
      memcpy(io.next_noise + at, io.noise + at, chunk.size * sizeof(float));
    }
  }
}

}  // namespace flowwarp::cpu
