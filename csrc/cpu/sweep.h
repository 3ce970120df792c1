// One step on the CPU is a single sweep down the frame. This is what its stages share.
//
// Pixels go in chunks, through four stages. Each stage follows the one before it as closely as the
// flow allows (see reach.h), and what they hand on lives in rings that stay in cache:
//
//   land     each source counts itself in at its target
//   pull     the counts are final; each hole files an edge with its source's chunk
//   send     the degrees are final; each source adds to the sums of its targets
//   finish   the sums are final, and are written out
//
// A "hole" is a target that nothing landed on. Sources are read in order and targets are written
// in order; in between, a pixel that merges takes the same instructions as one that does not.
// Threads sweep bands of the frame, each with enough margin to need nothing from the others. The
// chunks do not depend on the bands, and so neither does the order of any sum.
#pragma once

#include <unordered_map>
#include <vector>

#include "common/step.h"
#include "cpu/memory.h"
#include "cpu/reach.h"

namespace flowwarp::cpu {

// The part of one batch item that a sweep computes. Group 0 brings density and offset with it.
struct Part {
  int32_t first_chunk, end_chunk;
  int32_t first_group, groups;
};

// A tally sums what landed on a target in one word: the count, above the rests of y and of x.
// In a crowd the rests overflow, which can only raise the count.
constexpr int32_t kRestBits = 18;
constexpr int32_t kMostEdges = (1 << kRestBits) / kTicks;
static_assert(2 * kMaxPixels <= int64_t{1} << (64 - 2 * kRestBits));

// How many edges landed on a target.
enum Arrivals : uint8_t { kHole = 0, kLone = 1, kSeveral = 2, kCrowd = 3 };

// The sums of a target with more than kMostEdges. In float they would drift by a per cent over a
// million edges.
struct Crowd {
  double density = 0, variance = 0, rests_x = 0, rests_y = 0;
  int32_t edges = 0;
};

// The fields of a Quad in Sweep::totals. The last two hold the noise when there is one channel.
enum Total { kDensity = 0, kVariance = 1, kWeightedShare = 2, kShare = 3 };

// An edge that a hole pulled: its slot, above the source's place in its chunk.
using Pull = uint64_t;
FLOWWARP_INLINE uint64_t slot_of(Pull pull) { return pull >> 32; }
FLOWWARP_INLINE uint32_t source_of(Pull pull) { return static_cast<uint32_t>(pull); }

// Finds the ring slots of the pixels that one chunk can reach, without dividing.
struct Nearby {
  uint32_t first, start, length;  // the first such pixel, its slot, and the ring's length

  FLOWWARP_INLINE int32_t slot(int32_t pixel) const {
    const uint32_t at = pixel + (start - first);
    return lesser(at, at - length);
  }
  FLOWWARP_INLINE int32_t pixel(uint32_t slot) const {
    return first + lesser(slot - start, slot - start + length);
  }
};

// One chunk's place in the frame.
struct Chunk {
  int32_t first, size;  // pixels
  int32_t slot;         // of its first pixel, in every ring
  Nearby nearby;
  int32_t left, top, width, height;
  float inverse_width;

  // Where (dx, dy) leads from its i-th pixel. The quotient is exact for widths up to kMaxSide.
  FLOWWARP_INLINE Destination follow_from(int32_t i, float dx, float dy) const {
    const int32_t down =
        static_cast<int32_t>((static_cast<float>(left + i) + 0.5f) * inverse_width);
    return follow(dx, dy, left + i - down * width, top + down, width, height);
  }
};

struct Sweep {
  Batch batch;
  Tensors io;
  Stream stream;
  Part part;
  const Reach* reach;
  int32_t next_pull, next_finish;  // the chunks that these stages take next

  // Slots in a ring. One spare chunk follows, which takes the writes of sources that land nowhere
  // and so saves a branch.
  int32_t ring;

  Buffer<int32_t> slots;                 // by source: its target's slot
  std::vector<std::vector<Pull>> pulls;  // by chunk of sources, in target order
  std::vector<uint8_t> still;            // by chunk: see still.h
  Buffer<uint64_t> tallies;              // by target, as are the rest
  Buffer<uint8_t> arrivals;
  Buffer<Quad>
      totals;  // then a ring of sum(gain * share) for each group, unless there is one channel
  std::unordered_map<int32_t, Crowd> crowds;  // by slot

  FLOWWARP_INLINE int32_t planes() const { return batch.channels == 1 ? 1 : 1 + part.groups; }
  FLOWWARP_INLINE Quad* plane(int32_t index) const {
    return totals.at(int64_t{index} * (ring + kChunk));
  }

  FLOWWARP_INLINE bool writes_frame(const Chunk& chunk) const {
    return chunk.first >= part.first_chunk * kChunk && chunk.first < part.end_chunk * kChunk;
  }
  FLOWWARP_INLINE bool writes_state(const Chunk& chunk) const {
    return part.first_group == 0 && writes_frame(chunk);
  }

  // The noise plane of a group's c-th channel. Past the last channel it is the last one's.
  FLOWWARP_INLINE int64_t plane_start(int32_t group, int c) const {
    return lesser(kGroup * group + c, batch.channels - 1) * batch.pixels();
  }

  Chunk chunk(int32_t index) const {
    const int32_t first = index * kChunk;
    const uint32_t lowest = reach->behind(index) * kChunk, length = ring;
    return {first,
            static_cast<int32_t>(lesser<int64_t>(kChunk, batch.pixels() - first)),
            first % ring,
            {lowest, lowest % length, length},
            first % batch.width,
            first / batch.width,
            batch.width,
            batch.height,
            1.0f / static_cast<float>(batch.width)};
  }
};

}  // namespace flowwarp::cpu
