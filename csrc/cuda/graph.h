// A step's graph as the CUDA phases hold it, in one block of scratch memory.
#pragma once

#include "common/step.h"

namespace flowwarp::cuda {

// The phases also run on the host, in the tests.
#ifdef __CUDA_ARCH__
FLOWWARP_HD int32_t atomic_add(int32_t* at, int32_t value) { return atomicAdd(at, value); }
FLOWWARP_HD int32_t atomic_exchange(int32_t* at, int32_t value) { return atomicExch(at, value); }
FLOWWARP_HD void atomic_add(int64_t* at, int64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(at), static_cast<unsigned long long>(value));
}
FLOWWARP_HD void atomic_max(int64_t* at, int64_t value) {
  atomicMax(reinterpret_cast<long long*>(at), static_cast<long long>(value));
}
#else
template <class T>
FLOWWARP_HD T atomic_add(T* at, T value) {
  return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}
FLOWWARP_HD int32_t atomic_exchange(int32_t* at, int32_t value) {
  return __atomic_exchange_n(at, value, __ATOMIC_RELAXED);
}
FLOWWARP_HD void atomic_max(int64_t* at, int64_t value) {
  int64_t seen = __atomic_load_n(at, __ATOMIC_RELAXED);
  while (seen < value &&
         !__atomic_compare_exchange_n(at, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}
#endif

// A pixel with more edges than this is a "crowd". One thread cannot walk them in good time, so
// each edge adds its own terms to the crowd's sums, in fixed point, where order does not matter.
constexpr int32_t kMostListed = 16;

// The fields of a crowd's sums. A source's crowd uses only the channels.
enum CrowdSum { kMostWeight, kDensity, kVariance, kRestsX, kRestsY, kSpoiled, kChannel0 };

// Sums hold about 2^33; unit noise on every pixel of the largest frame stays within that.
constexpr float kFixedOne = 1 << 30;
FLOWWARP_HD bool fits_fixed(float value) { return fabsf(value) < kFixedOne; }
FLOWWARP_HD int64_t to_fixed(float value) { return llrintf(value * kFixedOne); }
FLOWWARP_HD float from_fixed(int64_t sum) { return static_cast<float>(sum) / kFixedOne; }

// For each "owner" pixel, the "member" pixels at the other end of its edges.
struct Lists {
  int32_t* count;   // by owner; starts at zero
  int32_t* first;   // by owner: the member that came first
  int32_t* head;    // by owner: the latest of the others
  int32_t* next;    // by member: the one before it
  int32_t* crowd;   // by owner: its place in `sums`
  int32_t* crowds;  // how many there are; starts at zero
  int64_t* sums;
  int64_t sums_per_crowd;

  FLOWWARP_HD void add(int32_t owner, int32_t member) const {
    const int32_t rank = atomic_add(count + owner, 1);
    if (rank == 0) {
      first[owner] = member;
    } else if (rank < kMostListed) {
      next[member] = atomic_exchange(head + owner, member);
    } else if (rank == kMostListed) {
      crowd[owner] = atomic_add(crowds, 1);
      for (int64_t i = 0; i < sums_per_crowd; ++i) sums_of(owner)[i] = 0;
    }
  }

  FLOWWARP_HD bool is_crowd(int32_t owner) const { return count[owner] > kMostListed; }
  FLOWWARP_HD int64_t* sums_of(int32_t owner) const { return sums + crowd[owner] * sums_per_crowd; }

  // Visits the members of a pixel that is no crowd, in pixel order whatever order they came in.
  template <class Visit>
  FLOWWARP_HD void in_order(int32_t owner, Visit visit) const {
    const int32_t members = count[owner];
    for (int32_t visited = 0, last = kNowhere; visited < members; ++visited) {
      int32_t least = first[owner] > last ? first[owner] : INT32_MAX;
      for (int32_t i = 1, member = 0; i < members; ++i) {
        member = i == 1 ? head[owner] : next[member];
        if (member > last) least = lesser(least, member);
      }
      visit(last = least);
    }
  }

  FLOWWARP_HD Lists of_item(int64_t item, int64_t pixels) const {
    const int64_t at = item * pixels;
    return {count + at,
            first + at,
            head + at,
            next + at,
            crowd + at,
            crowds + item,
            sums + item * most_crowds(pixels) * sums_per_crowd,
            sums_per_crowd};
  }

  FLOWWARP_HD static int64_t most_crowds(int64_t pixels) { return pixels / (kMostListed + 1); }
};

struct Graph {
  Lists arrivals;        // targets, and the sources that land on them
  Lists pulls;           // sources, and the holes that pull from them
  int32_t* target;       // by source, or kNowhere
  int32_t* rests;        // by source: y above x, a byte each
  int32_t* pulled_from;  // by hole, or kNowhere
  Quad* sum_of_z;        // [groups, pixels]: S, for the sources that split and are no crowd

  FLOWWARP_HD Graph of_item(const Batch& batch, int32_t item) const {
    const int64_t pixels = batch.pixels(), at = item * pixels;
    return {arrivals.of_item(item, pixels),
            pulls.of_item(item, pixels),
            target + at,
            rests + at,
            pulled_from + at,
            sum_of_z + at * batch.groups()};
  }
};

// Lays a batch's graph out in scratch memory. With no memory given, it only measures.
class Layout {
 public:
  Graph graph;
  int64_t zeroed_bytes;  // from the start
  int64_t bytes = 0;

  Layout(const Batch& batch, void* memory) : memory_(static_cast<char*>(memory)) {
    const int64_t pixels = batch.items * batch.pixels();
    Lists* both[] = {&graph.arrivals, &graph.pulls};
    for (Lists* lists : both) take(lists->count, pixels), take(lists->crowds, batch.items);
    zeroed_bytes = bytes;
    for (Lists* lists : both) {
      take(lists->first, pixels), take(lists->head, pixels);
      take(lists->next, pixels), take(lists->crowd, pixels);
      lists->sums_per_crowd = kChannel0 + batch.channels;
      take(lists->sums, batch.items * Lists::most_crowds(batch.pixels()) * lists->sums_per_crowd);
    }
    take(graph.target, pixels), take(graph.rests, pixels), take(graph.pulled_from, pixels);
    take(graph.sum_of_z, pixels * batch.groups());
  }

 private:
  template <class T>
  void take(T*& array, int64_t count) {
    constexpr int64_t kAlignment = 128;
    array = memory_ ? reinterpret_cast<T*>(memory_ + bytes) : nullptr;
    bytes += divide_up(count * sizeof(T), kAlignment) * kAlignment;
  }

  char* memory_;
};

}  // namespace flowwarp::cuda
