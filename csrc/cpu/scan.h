// Listing some of a chunk's pixels, with no branch per pixel: in real flow up to a fifth of the
// pixels are holes and as many are merges, in no order that a processor could predict.
#pragma once

#include "cpu/simd.h"

namespace flowwarp::cpu {

constexpr int32_t kChunk = 2048;  // pixels that a stage takes at a time

// For each byte, the positions of its set bits.
struct BitPositions {
  int32_t positions[256][8] = {};
  uint8_t count[256] = {};

  constexpr BitPositions() {
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) positions[byte][count[byte]++] = bit;
      }
    }
  }
};
inline constexpr BitPositions kBitPositions;

// Lists the i < size (a multiple of 16) where marks[i] is negative, and returns the list's end.
// It may write 16 entries beyond that.
template <int Bits>
FLOWWARP_INLINE int32_t* list_marked(Vectors<Bits>, const int32_t* marks, int32_t size,
                                     int32_t* end) {
  alignas(64) uint8_t flags[kChunk];
  FLOWWARP_SIMD
  for (int32_t i = 0; i < size; ++i) flags[i] = marks[i] < 0;
  for (int32_t first = 0; first < size; first += 8) {
    uint64_t eight;
    memcpy(&eight, flags + first, 8);
    const uint64_t byte = eight * 0x0102040810204080 >> 56;  // little-endian flag i -> bit i
    FLOWWARP_SIMD
    for (int32_t i = 0; i < 8; ++i) end[i] = first + kBitPositions.positions[byte][i];
    end += kBitPositions.count[byte];
  }
  return end;
}

#ifdef FLOWWARP_X86
FLOWWARP_AVX512 inline int32_t* list_marked(Vectors<512>, const int32_t* marks, int32_t size,
                                            int32_t* end) {
  __m512i index = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  for (int32_t first = 0; first < size; first += 16) {
    const __mmask16 marked = _mm512_movepi32_mask(_mm512_load_si512(marks + first));
    _mm512_storeu_si512(end, _mm512_mask_compress_epi32(index, marked, index));
    end += __builtin_popcount(marked);
    index = _mm512_add_epi32(index, _mm512_set1_epi32(16));
  }
  return end;
}
#endif

// Some of a chunk's pixels: write a negative mark for each, then call list().
struct Selection {
  alignas(64) int32_t marks[kChunk];
  alignas(64) int32_t index[kChunk + 16];
  int32_t count = 0;

  template <int Bits>
  FLOWWARP_INLINE void list(Vectors<Bits> vectors, int32_t size) {
    for (; size % 16; ++size) marks[size] = 0;
    count = static_cast<int32_t>(list_marked(vectors, marks, size, index) - index);
  }
};

}  // namespace flowwarp::cpu
