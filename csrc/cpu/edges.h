// The stages that find a step's edges, once for all channels: land and pull.
#pragma once

#include "cpu/sweep.h"

namespace flowwarp::cpu {

template <bool HasOffset>
FLOWWARP_INLINE void land(const Sweep& sweep, const Chunk chunk) {
  const int64_t pixels = sweep.batch.pixels();
  const float* flow = sweep.io.flow + chunk.first;
  const float* offset = HasOffset ? sweep.io.offset + chunk.first : flow;
  const int32_t spare = sweep.ring;
  int32_t* slots = sweep.slots.at(chunk.slot);
  alignas(64) uint32_t rests[kChunk];
  FLOWWARP_SIMD
  for (int32_t i = 0; i < chunk.size; ++i) {
    const float dx = HasOffset ? flow[i] + offset[i] : flow[i];
    const float dy = HasOffset ? flow[pixels + i] + offset[pixels + i] : flow[pixels + i];
    const Destination to = chunk.follow_from(i, dx, dy);
    slots[i] = choose(to.pixel < 0, spare + i, chunk.nearby.slot(to.pixel));
    rests[i] = to.rest_x | to.rest_y << kRestBits;
  }
  uint64_t* tallies = sweep.tallies.at(0);
  const uintptr_t ahead[] = {address_of(flow, kChunk), address_of(flow, pixels + kChunk),
                             address_of(offset, kChunk), address_of(offset, pixels + kChunk)};
  visit_prefetching(chunk.size, ahead, [&](int64_t i) FLOWWARP_LAMBDA {
    tallies[slots[i]] += rests[i] + (uint64_t{1} << 2 * kRestBits);
  });
}

// Turns a chunk's tallies into arrivals and new offsets, and marks its holes.
FLOWWARP_INLINE void read_tallies(Sweep& sweep, const Chunk chunk, Selection& holes) {
  const uint64_t* tallies = sweep.tallies.at(chunk.slot);
  uint8_t* arrivals = sweep.arrivals.at(chunk.slot);
  alignas(64) float unused[kChunk];
  const bool writes = sweep.writes_state(chunk);
  float* x = writes ? sweep.io.next_offset + chunk.first : unused;
  float* y = writes ? x + sweep.batch.pixels() : unused;
  int32_t most = 0;
  FLOWWARP_SIMD
  for (int32_t i = 0; i < chunk.size; ++i) {
    constexpr uint32_t kRestMask = (1 << kRestBits) - 1;
    const uint32_t low = static_cast<uint32_t>(tallies[i]),
                   high = static_cast<uint32_t>(tallies[i] >> 32);
    const int32_t count = high >> (2 * kRestBits - 32), rests_x = low & kRestMask;
    const int32_t rests_y = (low >> kRestBits | high << (32 - kRestBits)) & kRestMask;
    x[i] = carry(static_cast<float>(rests_x), count);
    y[i] = carry(static_cast<float>(rests_y), count);
    holes.marks[i] = count - 1;
    most = greater(most, count);
  }
  FLOWWARP_SIMD
  for (int32_t i = 0; i < chunk.size; ++i) {
    arrivals[i] = static_cast<uint8_t>(lesser<int32_t>(holes.marks[i] + 1, kSeveral));
  }
  if (most <= kMostEdges || !sweep.writes_frame(chunk)) return;
  for (int32_t i = 0; i < chunk.size; ++i) {
    if (holes.marks[i] + 1 <= kMostEdges) continue;
    arrivals[i] = kCrowd;
    sweep.crowds[chunk.slot + i] = {};
  }
}

template <int Bits>
FLOWWARP_INLINE void pull(Vectors<Bits> vectors, Sweep& sweep, const Chunk chunk) {
  Selection holes;
  read_tallies(sweep, chunk, holes);
  holes.list(vectors, chunk.size);
  const int32_t count = holes.count;

  const float *flow_x = sweep.io.pull_flow() + chunk.first, *flow_y = flow_x + sweep.batch.pixels();
  alignas(64) float dx[kChunk], dy[kChunk];
  FLOWWARP_SCALAR
  for (int32_t h = 0; h < count; ++h) {
    const int64_t i = keep_scalar(holes.index[h]);
    dx[h] = flow_x[i], dy[h] = flow_y[i];
  }
  const float sign = sweep.io.pull_sign();
  alignas(64) int32_t list[kChunk];
  alignas(64) Pull edge[kChunk];
  FLOWWARP_SIMD
  for (int32_t h = 0; h < count; ++h) {
    const int32_t source = chunk.follow_from(holes.index[h], sign * dx[h], sign * dy[h]).pixel;
    const uint32_t slot = chunk.nearby.slot(source);
    list[h] = choose<int32_t>(source < 0, kNowhere, slot / kChunk);
    edge[h] = static_cast<uint64_t>(chunk.slot + holes.index[h]) << 32 | slot % kChunk;
  }
  std::vector<Pull>* pulls = sweep.pulls.data();
  for (int32_t h = 0; h < count; ++h) {
    if (list[h] != kNowhere) pulls[list[h]].push_back(edge[h]);
  }
}

}  // namespace flowwarp::cpu
