// How far edges can lead from each chunk, which sets how closely a sweep's stages follow each
// other.
#pragma once

#include <vector>

#include "common/step.h"
#include "cpu/scan.h"

namespace flowwarp::cpu {

// The first and last chunks that a chunk's pixels can land in or pull from.
struct Span {
  int32_t first, last;
};

// It reads dy alone, and ignores one that is sure to leave the frame.
FLOWWARP_INLINE Span span_of(const Batch batch, const Tensors in, int32_t chunk) {
  const int64_t begin = int64_t{chunk} * kChunk, end = lesser(begin + kChunk, batch.pixels());
  const int32_t limit = same_bits<int32_t>(static_cast<float>(batch.height));
  const auto whole_rows = [=](float dy) FLOWWARP_LAMBDA {
    return static_cast<int32_t>(choose((same_bits<int32_t>(dy) & INT32_MAX) < limit, dy, 0.0f));
  };
  const float *flow = in.flow + batch.pixels(), *back = in.pull_flow() + batch.pixels();
  const float* offset = in.offset ? in.offset + batch.pixels() : flow;
  const bool has_offset = in.offset;
  const float sign = in.pull_sign();
  int32_t up = 0, down = 0;
  FLOWWARP_SIMD
  for (int64_t i = begin; i < end; ++i) {
    const int32_t lands = whole_rows(flow[i] + choose(has_offset, offset[i], 0.0f));
    const int32_t pulls = whole_rows(sign * back[i]);
    up = lesser(up, lesser(lands, pulls));
    down = greater(down, greater(lands, pulls));
  }
  // Rounding can add a row each way, and dx can lead anywhere along a row.
  const int64_t top = greater<int64_t>(0, begin / batch.width + up - 1);
  const int64_t bottom = lesser<int64_t>(batch.height, (end - 1) / batch.width + down + 2);
  return {static_cast<int32_t>(top * batch.width / kChunk),
          static_cast<int32_t>((bottom * batch.width - 1) / kChunk)};
}

class Reach {
 public:
  Reach(const Span* spans, int32_t chunks) : ahead_(chunks, 0), behind_(chunks) {
    for (int32_t c = 0; c < chunks; ++c) {
      ahead_[spans[c].first] = greater(ahead_[spans[c].first], c);
      ahead_[c] = greater(ahead_[c], spans[c].last);
    }
    for (int32_t c = 1; c < chunks; ++c) ahead_[c] = greater(ahead_[c], ahead_[c - 1]);
    for (int32_t c = 0, first = 0; c < chunks; ++c) {
      while (ahead_[first] < c) ++first;
      behind_[c] = first;
      window_ = greater(window_, ahead_[ahead_[c]] - c + 1);
    }
  }

  // Every edge with an end in the chunk has its other end from behind(chunk) to ahead(chunk).
  // Neither ever falls.
  int32_t ahead(int32_t chunk) const { return ahead_[chunk]; }
  int32_t behind(int32_t chunk) const { return behind_[chunk]; }

  // The most chunks from one stage to the next but one, and so the length of a ring.
  int32_t window() const { return window_; }

 private:
  std::vector<int32_t> ahead_, behind_;
  int32_t window_ = 1;
};

}  // namespace flowwarp::cpu
