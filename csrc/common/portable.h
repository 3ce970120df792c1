// What lets one function compile for a CUDA thread and for a lane of a vectorised CPU loop.
#pragma once

#include <cstdint>
#include <cstring>

// Always inlined: a function takes on the instruction set of the loop that calls it.
#if defined(_MSC_VER)
#define FLOWWARP_INLINE __forceinline
#else
#define FLOWWARP_INLINE inline __attribute__((always_inline))
#endif

#if defined(__CUDACC__)
#define FLOWWARP_HD __host__ __device__ FLOWWARP_INLINE
#define FLOWWARP_UNROLL _Pragma("unroll")
#elif defined(_MSC_VER)
#define FLOWWARP_HD FLOWWARP_INLINE
#define FLOWWARP_UNROLL
#else
#define FLOWWARP_HD FLOWWARP_INLINE
#define FLOWWARP_UNROLL _Pragma("GCC unroll 16")
#endif

namespace flowwarp {

template <class To, class From>
FLOWWARP_HD To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

template <class T>
FLOWWARP_HD T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
FLOWWARP_HD T greater(T a, T b) {
  return a < b ? b : a;
}

// `condition ? a : b` in bit operations. Compilers turn some ternaries into branches, which stop a
// loop from vectorising and are mispredicted in a scalar one.
template <class T>
FLOWWARP_HD T choose(bool condition, T a, T b) {
  const uint32_t mask = 0u - condition;
  return same_bits<T>((same_bits<uint32_t>(a) & mask) | (same_bits<uint32_t>(b) & ~mask));
}

FLOWWARP_HD int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace flowwarp
