// Choosing the vector width at run time.
//
// The library is compiled for the baseline processor. vectorised() inlines a loop into one copy
// per instruction set, so no wider instruction can leak into code that the linker shares.
#pragma once

#include "common/portable.h"

#if defined(__x86_64__) && defined(__GNUC__)
#define FLOWWARP_X86 1
#include <immintrin.h>
#endif

// For lambdas within a vectorised loop, which must be inlined as functions must.
#ifdef __GNUC__
#define FLOWWARP_LAMBDA __attribute__((always_inline))
#else
#define FLOWWARP_LAMBDA
#endif

// SIMD promises that the next loop's iterations are independent. SCALAR marks a loop of indexed
// loads or stores, which plain instructions do faster than gathers and scatters.
#if defined(__clang__)
#define FLOWWARP_SIMD _Pragma("clang loop vectorize(assume_safety)")
#define FLOWWARP_SCALAR _Pragma("clang loop vectorize(disable) unroll_count(4)")
#elif defined(__GNUC__)
#define FLOWWARP_SIMD _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#define FLOWWARP_SCALAR _Pragma("GCC unroll 4")
#else
#define FLOWWARP_SIMD
#define FLOWWARP_SCALAR
#endif

namespace flowwarp::cpu {

// Stops GCC, which has no pragma for that, from vectorising a loop that uses the result.
FLOWWARP_INLINE int32_t keep_scalar(int32_t index) {
#ifdef __GNUC__
  asm("" : "+r"(index));
#endif
  return index;
}

// Names the width that a loop is being compiled for.
template <int Bits>
struct Vectors {};

#ifdef FLOWWARP_X86
#define FLOWWARP_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define FLOWWARP_AVX512 \
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi,bmi2,popcnt")))

inline int32_t widest_vector_bits() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return 128;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? 512 : 256;
}

// OneLane (see random.h), for a whole vector.
template <int Bits>
struct WideLanes;

template <>
struct WideLanes<256> {
  using Lanes = uint64_t __attribute__((vector_size(32)));
  FLOWWARP_AVX2 static void spread(uint32_t word, Lanes& lanes) {
    lanes = Lanes(_mm256_set1_epi32(word));
  }
  FLOWWARP_AVX2 static void multiply(const Lanes& lanes, uint32_t factor, Lanes& product) {
    product = Lanes(_mm256_mul_epu32(__m256i(lanes), _mm256_set1_epi32(factor)));
  }
};

template <>
struct WideLanes<512> {
  using Lanes = uint64_t __attribute__((vector_size(64)));
  FLOWWARP_AVX512 static void spread(uint32_t word, Lanes& lanes) {
    lanes = Lanes(_mm512_set1_epi32(word));
  }
  FLOWWARP_AVX512 static void multiply(const Lanes& lanes, uint32_t factor, Lanes& product) {
    product = Lanes(_mm512_maskz_mul_epu32(0xFF, __m512i(lanes), _mm512_set1_epi32(factor)));
  }
};

template <class Loop>
FLOWWARP_AVX2 __attribute__((flatten)) void with_avx2(const Loop& loop) {
  loop(Vectors<256>{});
}

template <class Loop>
FLOWWARP_AVX512 __attribute__((flatten)) void with_avx512(const Loop& loop) {
  loop(Vectors<512>{});
}
#else
inline int32_t widest_vector_bits() { return 128; }
#endif

// Runs loop(Vectors<bits>{}). `bits` must not exceed widest_vector_bits().
template <class Loop>
void vectorised([[maybe_unused]] int32_t bits, const Loop& loop) {
#ifdef FLOWWARP_X86
  if (bits >= 512) return with_avx512(loop);
  if (bits >= 256) return with_avx2(loop);
#endif
  loop(Vectors<128>{});
}

}  // namespace flowwarp::cpu
