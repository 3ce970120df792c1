// The stage that splits a chunk of sources and adds their shares to the sums of their targets.
#pragma once

#include "cpu/draw.h"
#include "cpu/sweep.h"

namespace flowwarp::cpu {

// Width is how many channels travel together: kGroup, or 1 when there is one channel.
template <int Width, int Bits>
class Sender {
 public:
  FLOWWARP_INLINE Sender(Sweep& sweep, const Chunk& chunk)
      : sweep_(sweep),
        chunk_(chunk),
        slots_(sweep.slots.at(chunk.slot)),
        pulls_(sweep.pulls[chunk.slot / kChunk].data()),
        pull_count_(static_cast<int32_t>(sweep.pulls[chunk.slot / kChunk].size())) {}

  FLOWWARP_INLINE void run() {
    weigh_edges();
    if (!sweep_.crowds.empty()) add_to_crowds();
    if constexpr (Width == 1) {
      split(0, sweep_.plane(0)->v + kShare);
      add_totals();
    } else {
      add_totals();
      use_gains();
      for (int32_t g = 0; g < sweep_.part.groups; ++g) {
        split(sweep_.part.first_group + g, sweep_.plane(1 + g)->v);
        add_group(g);
      }
    }
  }

 private:
  using Values = Pack<Width>;

  // sum += gain * values, reading before writing so that it becomes one vector operation.
  template <int Count>
  FLOWWARP_INLINE static void add(float* sum, float gain, const Pack<Count>& values) {
    Pack<Count> result;
    memcpy(&result, sum, sizeof result);
    for (int c = 0; c < Count; ++c) result.v[c] += gain * values.v[c];
    memcpy(sum, &result, sizeof result);
  }

  FLOWWARP_INLINE static void interleave(const NormalBlock& z, int32_t size, Values* packs) {
    FLOWWARP_SIMD
    for (int32_t i = 0; i < size; ++i) {
      FLOWWARP_UNROLL
      for (int c = 0; c < Width; ++c) packs[i].v[c] = z[c][i];
    }
  }

  FLOWWARP_INLINE void weigh_edges() {
    const int32_t size = chunk_.size, spare = sweep_.ring, *slots = slots_;
    const Pull* pulls = pulls_;
    const float* density = sweep_.io.density + chunk_.first;
    int32_t* pulled = splitters_.marks;
    memset(pulled, 0, sizeof splitters_.marks);
    FLOWWARP_SCALAR
    for (int32_t e = 0, count = pull_count_; e < count; ++e) ++pulled[source_of(pulls[e])];
    FLOWWARP_SIMD
    for (int32_t i = 0; i < size; ++i) {
      const int32_t lands = slots[i] < spare;
      const Degree d = degree_of(greater(pulled[i] + lands, 1));
      const Edge edge = edge_from(density[i], d);
      inverse_[i] = d.inverse, inverse_root_[i] = d.inverse_root;
      density_[i] = edge.density, weight_[i] = edge.weight;
      splitters_.marks[i] = -lands & -pulled[i];
    }
    if (pull_count_) splitters_.list(Vectors<Bits>{}, size);
  }

  FLOWWARP_INLINE void add_to_crowds() {
    const auto rest = [&](int64_t at) { return ticks_of(sweep_.io.landing_flow(at)) & 255; };
    for (int32_t i = 0; i < chunk_.size; ++i) {
      if (*sweep_.arrivals.at(slots_[i]) != kCrowd) continue;
      Crowd& crowd = sweep_.crowds[slots_[i]];
      crowd.density += density_[i];
      crowd.variance += weight_[i] * weight_[i];
      crowd.rests_x += rest(chunk_.first + i);
      crowd.rests_y += rest(chunk_.first + i + sweep_.batch.pixels());
      ++crowd.edges;
    }
  }

  // Gives each hole its share, at sums[4 * slot], and leaves the landed edges' shares in share_.
  FLOWWARP_INLINE void split(int32_t group, float* sums) {
    const float* q[Width];
    for (int c = 0; c < Width; ++c)
      q[c] = sweep_.io.noise + sweep_.plane_start(group, c) + chunk_.first;
    const int32_t size = chunk_.size, first_pixel = chunk_.first, *splitter = splitters_.index;
    FLOWWARP_SIMD
    for (int32_t i = 0; i < size; ++i) {
      FLOWWARP_UNROLL
      for (int c = 0; c < Width; ++c) share_[i].v[c] = scaled_source(q[c][i], inverse_root_[i]);
    }

    // Until every Z is drawn, share_ holds what a source's edges have in common.
    const auto take_mean = [&](int64_t i, const Values z) FLOWWARP_LAMBDA {
      Values share = share_[i];
      for (int c = 0; c < Width; ++c) share.v[c] = less_mean(share.v[c], z.v[c], inverse_[i]);
      share_[i] = share;
    };
    alignas(64) Values landed_z[kChunk];
    draw<Width>(
        Vectors<Bits>{}, sweep_.stream, kLandedEdge, group, splitters_.count,
        [&](int32_t k) FLOWWARP_LAMBDA { return first_pixel + splitter[k]; },
        [&](int32_t first, int32_t count, const NormalBlock& z) FLOWWARP_LAMBDA {
          interleave(z, count, landed_z + first);
          FLOWWARP_SCALAR
          for (int32_t k = first; k < first + count; ++k) take_mean(splitter[k], landed_z[k]);
        });
    const Pull* pulls = pulls_;
    const Nearby nearby = chunk_.nearby;
    draw<Width>(
        Vectors<Bits>{}, sweep_.stream, kPulledEdge, group, pull_count_,
        [&](int32_t e)
            FLOWWARP_LAMBDA { return nearby.pixel(static_cast<uint32_t>(slot_of(pulls[e]))); },
        [&](int32_t first, int32_t count, const NormalBlock& z) FLOWWARP_LAMBDA {
          alignas(64) Values pulled_z[kDrawBlock];
          interleave(z, count, pulled_z);
          FLOWWARP_SCALAR
          for (int32_t e = 0; e < count; ++e) {
            const Pull pull = pulls[first + e];
            if (inverse_[source_of(pull)] == 1) continue;  // the only edge: its share is q itself
            take_mean(source_of(pull), pulled_z[e]);
            memcpy(sums + 4 * slot_of(pull), pulled_z + e, sizeof(Values));
          }
        });

    Quad* totals = sweep_.plane(0);
    FLOWWARP_SCALAR
    for (int32_t e = 0, count = pull_count_; e < count; ++e) {
      const int64_t slot = slot_of(pulls[e]), i = source_of(pulls[e]);
      add(sums + 4 * slot, 1.0f, share_[i]);
      totals[slot].v[kDensity] = density_[i];
    }
    FLOWWARP_SCALAR
    for (int32_t k = 0, count = splitters_.count; k < count; ++k) {
      add(share_[splitter[k]].v, 1.0f, landed_z[k]);
    }
  }

  FLOWWARP_INLINE void add_totals() {
    constexpr int32_t kPiece = 128;
    const Tensors& io = sweep_.io;
    const int64_t pixels = sweep_.batch.pixels();
    Quad* totals = sweep_.plane(0);
    for (int32_t first = 0; first < chunk_.size; first += kPiece) {
      const int32_t size = lesser(kPiece, chunk_.size - first), *slots = slots_ + first;
      const float *density = density_ + first, *weight = weight_ + first;
      const Values* shares = share_ + first;
      alignas(64) Quad terms[kPiece];
      FLOWWARP_SIMD
      for (int32_t i = 0; i < size; ++i) {
        const float share = Width == 1 ? shares[i].v[0] : 0.0f;
        terms[i].v[kDensity] = density[i];
        terms[i].v[kVariance] = weight[i] * weight[i];
        terms[i].v[kWeightedShare] = weight[i] * share;
        terms[i].v[kShare] = share;
      }
      // What send, pull and finish touch next.
      const int64_t next = chunk_.first + first + kChunk,
                    pulled = sweep_.next_pull * kChunk + first;
      const int64_t finished = sweep_.next_finish * kChunk + first;
      const int64_t noise = sweep_.plane_start(sweep_.part.first_group, 0);
      const uintptr_t ahead[] = {
          address_of(io.density, next),          address_of(io.noise, noise + next),
          address_of(io.pull_flow(), pulled),    address_of(io.pull_flow(), pulled + pixels),
          address_of(io.next_offset, pulled),    address_of(io.next_offset, pulled + pixels),
          address_of(io.next_density, finished), address_of(io.next_noise, noise + finished)};
      visit_prefetching(
          size, ahead, [&](int64_t i) FLOWWARP_LAMBDA { add(totals[slots[i]].v, 1.0f, terms[i]); });
    }
  }

  // A lone edge passes its share on as it is, so its weight becomes 1.
  FLOWWARP_INLINE void use_gains() {
    const int32_t size = chunk_.size, *slots = slots_;
    const uint8_t* arrivals = sweep_.arrivals.at(0);
    alignas(64) int32_t company[kChunk];
    FLOWWARP_SCALAR
    for (int32_t i = 0; i < size; ++i) company[i] = arrivals[slots[i]];
    FLOWWARP_SIMD
    for (int32_t i = 0; i < size; ++i) weight_[i] = choose(company[i] > kLone, weight_[i], 1.0f);
  }

  FLOWWARP_INLINE void add_group(int32_t index) {
    const int32_t* slots = slots_;
    Quad* sums = sweep_.plane(1 + index);
    const int64_t next = chunk_.first + kChunk, finished = sweep_.next_finish * kChunk;
    uintptr_t ahead[2 * kGroup];
    for (int c = 0; c < kGroup; ++c) {
      const int64_t plane = sweep_.plane_start(sweep_.part.first_group + index, c);
      ahead[2 * c] = address_of(sweep_.io.noise, plane + next);
      ahead[2 * c + 1] = address_of(sweep_.io.next_noise, plane + finished);
    }
    visit_prefetching(chunk_.size, ahead, [&](int64_t i) FLOWWARP_LAMBDA {
      add(sums[slots[i]].v, weight_[i], share_[i]);
    });
  }

  Sweep& sweep_;
  const Chunk chunk_;
  const int32_t* const slots_;
  const Pull* const pulls_;
  const int32_t pull_count_;
  Selection splitters_;  // the sources that land and are pulled from too

  // By source.
  alignas(64) float inverse_[kChunk], inverse_root_[kChunk], density_[kChunk], weight_[kChunk];
  alignas(64) Values share_[kChunk];
};

template <int Width, int Bits>
FLOWWARP_INLINE void send(Vectors<Bits>, Sweep& sweep, const Chunk& chunk) {
  Sender<Width, Bits>(sweep, chunk).run();
}

}  // namespace flowwarp::cpu
