// Drawing normals for many pixels at once.
#pragma once

#include "common/random.h"
#include "cpu/simd.h"

namespace flowwarp::cpu {

constexpr int32_t kDrawBlock = 128, kDrawStride = 32;
using WordBlock = uint32_t[4][kDrawBlock];
using NormalBlock = float[kGroup][kDrawBlock];

// Gives `size` (a multiple of kDrawStride) pixels their random words, the first Count of four.
// Their counters are `base` with words[0] as the pixel.
template <int Count, int Bits>
FLOWWARP_INLINE void scramble(Vectors<Bits>, uint64_t seed, Words base, int32_t size,
                              WordBlock& words) {
#ifdef FLOWWARP_X86
  if constexpr (Bits > 128) {
    // Compilers vectorise the plain loop below with several times the shuffles that it needs.
    // Here even and odd pixels have vectors of their own, and a round takes six instructions.
    using Ops = WideLanes<Bits>;
    using Lanes = typename Ops::Lanes;
    constexpr int kStep = Bits / 32;
    for (int32_t first = 0; first < size; first += 2 * kStep) {
      Lanes c[4][4];
      FLOWWARP_UNROLL
      for (int i = 0; i < 4; ++i) {
        memcpy(&c[i][0], words[0] + first + i / 2 * kStep, sizeof(Lanes));
        if (i % 2) c[i][0] >>= 32;
        Ops::spread(base.w1, c[i][1]), Ops::spread(base.w2, c[i][2]), Ops::spread(base.w3, c[i][3]);
      }
      philox_lanes<Ops>(seed, c);
      FLOWWARP_UNROLL
      for (int i = 0; i < 2 * Count; ++i) {
        const int half = i % 2, word = i / 2;
        const Lanes joined = (c[2 * half][word] & 0xFFFFFFFF) | c[2 * half + 1][word] << 32;
        memcpy(words[word] + first + half * kStep, &joined, sizeof joined);
      }
    }
    return;
  }
#endif
  FLOWWARP_SIMD
  for (int32_t i = 0; i < size; ++i) {
    const Words w = philox(seed, {words[0][i], base.w1, base.w2, base.w3});
    words[0][i] = w.w0, words[1][i] = w.w1, words[2][i] = w.w2, words[3][i] = w.w3;
  }
}

// Draws the first Width channels of a group for the pixels pixel_of(0) to pixel_of(count - 1), and
// calls use(first, size, z) for each block of them: z[c][i] belongs to pixel_of(first + i).
template <int Width, int Bits, class PixelOf, class Use>
FLOWWARP_INLINE void draw(Vectors<Bits> vectors, Stream stream, Draw kind, int32_t group,
                          int32_t count, PixelOf pixel_of, Use use) {
  alignas(64) WordBlock words;
  alignas(64) NormalBlock z;
  for (int32_t first = 0; first < count; first += kDrawBlock) {
    const int32_t size = lesser(kDrawBlock, count - first);
    const int32_t padded = (size + kDrawStride - 1) / kDrawStride * kDrawStride;
    memset(words[0] + padded - kDrawStride, 0, sizeof(uint32_t) * kDrawStride);
    FLOWWARP_SIMD
    for (int32_t i = 0; i < size; ++i) words[0][i] = pixel_of(first + i);
    scramble<Width == 1 ? 2 : 4>(vectors, stream.seed, counter(stream, kind, group, 0), padded,
                                 words);
    FLOWWARP_UNROLL
    for (int c = 0; c < Width; c += 2) {
      FLOWWARP_SIMD
      for (int32_t i = 0; i < padded; ++i) {
        float unused;
        box_muller(words[c][i], words[c + 1][i], z[c][i], Width == 1 ? unused : z[c + 1][i]);
      }
    }
    use(first, size, z);
  }
}

}  // namespace flowwarp::cpu
