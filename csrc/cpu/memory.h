// Getting memory to the processor in time: page sizes and prefetching.
#pragma once

#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "cpu/simd.h"

namespace flowwarp::cpu {

constexpr size_t kCacheLine = 64, kHugePage = 2 << 20;

// New memory is often unmapped, and faulting it in by small pages takes longer than the step that
// fills it. This is only advice, and concerns only the huge pages that lie wholly within the range.
inline void ask_for_huge_pages([[maybe_unused]] const void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const uintptr_t begin = reinterpret_cast<uintptr_t>(start);
  const uintptr_t first = (begin + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (begin + bytes) / kHugePage * kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

// An uninitialised array that starts on a cache line, or on a huge page if it is large.
template <class T>
class Buffer {
 public:
  // Growing loses the contents.
  void reserve(int64_t count) {
    const size_t wanted = count * sizeof(T), unit = wanted < kHugePage / 8 ? kCacheLine : kHugePage;
    if (wanted <= bytes_) return;
    const size_t bytes = (wanted + unit - 1) / unit * unit;
    const std::align_val_t alignment{unit};
    memory_.reset(), bytes_ = 0;
    memory_ = Memory(::operator new(bytes, alignment), Release{alignment});
    bytes_ = bytes;
    ask_for_huge_pages(memory_.get(), bytes);
  }

  FLOWWARP_INLINE T* at(int64_t index) const { return static_cast<T*>(memory_.get()) + index; }

 private:
  struct Release {
    std::align_val_t alignment;
    void operator()(void* memory) const { ::operator delete(memory, alignment); }
  };
  using Memory = std::unique_ptr<void, Release>;

  Memory memory_;
  size_t bytes_ = 0;
};

// The address of array[index], which may lie outside the array.
FLOWWARP_INLINE uintptr_t address_of(const float* array, int64_t index) {
  return reinterpret_cast<uintptr_t>(array) + index * sizeof(float);
}

// Locality is that of __builtin_prefetch.
template <int Locality, int Count>
FLOWWARP_INLINE void prefetch([[maybe_unused]] const uintptr_t (&starts)[Count],
                              [[maybe_unused]] size_t byte) {
#ifdef __GNUC__
  FLOWWARP_UNROLL
  for (int i = 0; i < Count; ++i) {
    __builtin_prefetch(reinterpret_cast<const char*>(starts[i] + byte), 0, Locality);
  }
#endif
}

// AMD's processors hold a "non-temporal" line in the second-level cache, and then drop it rather
// than something that is needed again. Intel's hold it only in the first, which is too small.
FLOWWARP_INLINE bool prefers_non_temporal() {
#ifdef FLOWWARP_X86
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// Calls visit(i) for each i < size, and meanwhile prefetches as many floats from each address.
// Left to the processor, fetching and computing take turns, and a step takes a third longer.
template <int Count, class Visit>
FLOWWARP_INLINE void visit_prefetching(int32_t size, const uintptr_t (&ahead)[Count], Visit visit) {
  constexpr int64_t kLine = kCacheLine / sizeof(float);
  const bool non_temporal = prefers_non_temporal();
  int64_t first = 0;
  for (; first + kLine <= size; first += kLine) {
    const size_t byte = first * sizeof(float);
    non_temporal ? prefetch<0>(ahead, byte) : prefetch<2>(ahead, byte);
    FLOWWARP_UNROLL
    for (int64_t i = 0; i < kLine; ++i) visit(first + i);
  }
  for (; first < size; ++first) visit(first);
}

}  // namespace flowwarp::cpu
