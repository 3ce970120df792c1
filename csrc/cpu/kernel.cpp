#include "cpu/kernel.h"

#include "cpu/edges.h"
#include "cpu/finish.h"
#include "cpu/send.h"

namespace flowwarp::cpu {
namespace {

constexpr int32_t kGroupsPerSweep = 4;  // more would push the rings out of cache
constexpr int64_t kLeastPixelsPerJob = 16 * kChunk;
// Rings of up to this many slots (100 MB at 16 channels) are kept for the next step: mapping their
// pages anew can take as long as the step does.
constexpr int32_t kMostSlotsKept = 1 << 20;

int32_t usable_bits(const Machine& machine) {
  return lesser(machine.vector_bits, widest_vector_bits());
}

// How many parts to cut each of `jobs` frames into, so that every thread has work.
int32_t parts_per_frame(const Batch& batch, const Machine& machine, int64_t jobs) {
  const int64_t most = greater<int64_t>(1, batch.pixels() / kLeastPixelsPerJob);
  return static_cast<int32_t>(lesser(most, divide_up(machine.threads, greater<int64_t>(jobs, 1))));
}

int32_t cut(int64_t count, int64_t part, int64_t parts) {
  return static_cast<int32_t>(count * part / parts);
}

void prepare_rings(Sweep& sweep) {
  const int32_t ring_chunks = lesser(2 * sweep.reach + 1, sweep.chunks);
  sweep.ring = ring_chunks * kChunk;
  const int64_t slots = sweep.ring + kChunk;
  sweep.slots.reserve(slots);
  sweep.tallies.reserve(slots);
  sweep.arrivals.reserve(slots);
  sweep.totals.reserve(slots * sweep.planes());
  sweep.pulls.resize(ring_chunks);
  sweep.crowds.clear();
  memset(sweep.tallies.at(sweep.ring), 0, sizeof(uint64_t) * kChunk);
  memset(sweep.arrivals.at(sweep.ring), kHole, kChunk);
  clear_sums(sweep, sweep.ring);
}

template <int Width>
void run_sweep(Sweep& sweep, int32_t bits) {
  const int32_t reach = sweep.reach, first = sweep.part.first_chunk, end = sweep.part.end_chunk;
  // Runs a stage on a chunk, if that lies within `margin` reaches of the band.
  const auto stage = [&](int32_t index, int32_t margin, auto work) {
    if (index < greater(0, first - margin * reach)) return;
    if (index >= lesser(sweep.chunks, end + margin * reach)) return;
    const Chunk chunk = sweep.chunk(index);
    vectorised(bits, [&](auto vectors) FLOWWARP_LAMBDA { work(vectors, chunk); });
  };
  // Each ring is cleared just ahead of the first stage that can write there.
  for (int32_t n = greater(0, first - 4 * reach) - reach; n < end + 3 * reach; ++n) {
    stage(n + reach, 4, [&](auto, const Chunk& chunk) FLOWWARP_LAMBDA {
      memset(sweep.tallies.at(chunk.slot), 0, sizeof(uint64_t) * kChunk);
    });
    stage(n, 3, [&](auto, const Chunk& chunk) FLOWWARP_LAMBDA {
      std::vector<Pull>& pulls = sweep.pulls[chunk.slot / kChunk];
      if (pulls.capacity() > 2 * kChunk) pulls = std::vector<Pull>();
      pulls.clear();
      sweep.io.offset ? land<true>(sweep, chunk) : land<false>(sweep, chunk);
    });
    stage(n - reach, 2, [&](auto vectors, const Chunk& chunk) FLOWWARP_LAMBDA {
      pull(vectors, sweep, chunk);
      clear_sums(sweep, chunk.slot);
    });
    stage(n - 2 * reach, 1, [&](auto vectors, const Chunk& chunk) FLOWWARP_LAMBDA {
      send<Width>(vectors, sweep, chunk);
    });
    stage(n - 3 * reach, 0, [&](auto vectors, const Chunk& chunk) FLOWWARP_LAMBDA {
      finish<Width>(vectors, sweep, chunk);
    });
  }
}

std::vector<int32_t> reach_of_items(const Batch& batch, const Tensors& tensors,
                                    const Machine& machine) {
  const int64_t parts = parts_per_frame(batch, machine, batch.items);
  std::vector<int32_t> drops(batch.items * parts), reaches(batch.items);
  machine.run_jobs(batch.items * parts, [&](int64_t job) {
    const Tensors in = tensors.of_item(batch, static_cast<int32_t>(job / parts));
    const int32_t begin = cut(batch.pixels(), job % parts, parts);
    const int32_t end = cut(batch.pixels(), job % parts + 1, parts);
    vectorised(usable_bits(machine),
               [&](auto) FLOWWARP_LAMBDA { drops[job] = longest_drop(batch, in, begin, end); });
  });
  for (size_t job = 0; job < drops.size(); ++job) {
    reaches[job / parts] = greater(reaches[job / parts], reach_of(batch, drops[job]));
  }
  return reaches;
}

}  // namespace

void warp_step(const Batch& batch, const Tensors& tensors, const Machine& machine) {
  const std::vector<int32_t> reaches = reach_of_items(batch, tensors, machine);
  const int32_t chunks = static_cast<int32_t>(divide_up(batch.pixels(), kChunk));
  const int64_t blocks = divide_up(batch.groups(), kGroupsPerSweep);
  const int32_t most_bands = parts_per_frame(batch, machine, batch.items * blocks);
  machine.run_jobs(batch.items * blocks * most_bands, [&](int64_t job) {
    const int32_t band = static_cast<int32_t>(job % most_bands);
    const int32_t first_group = static_cast<int32_t>(job / most_bands % blocks) * kGroupsPerSweep;
    const int32_t item = static_cast<int32_t>(job / most_bands / blocks), reach = reaches[item];
    // A band narrower than this would spend most of its time on its margins.
    const int32_t bands = lesser(most_bands, greater(1, chunks / (2 * reach)));
    if (band >= bands) return;

    thread_local Sweep kept;
    Sweep& sweep = kept;
    sweep.batch = batch;
    sweep.io = tensors.of_item(batch, item);
    sweep.stream = batch.stream(item);
    sweep.part = {cut(chunks, band, bands), cut(chunks, band + 1, bands), first_group,
                  lesser(kGroupsPerSweep, batch.groups() - first_group)};
    sweep.chunks = chunks;
    sweep.reach = reach;
    prepare_rings(sweep);
    (batch.channels == 1 ? run_sweep<1> : run_sweep<kGroup>)(sweep, usable_bits(machine));
    if (sweep.ring > kMostSlotsKept) sweep = Sweep();
  });
}

void fill_normals(const Batch& batch, Draw kind, float* out, const Machine& machine) {
  const int64_t pixels = batch.pixels(), frames = int64_t{batch.items} * batch.groups();
  const int64_t parts = parts_per_frame(batch, machine, frames);
  machine.run_jobs(frames * parts, [&](int64_t job) {
    const int32_t item = static_cast<int32_t>(job / parts / batch.groups());
    const int32_t group = static_cast<int32_t>(job / parts % batch.groups());
    const int32_t begin = cut(pixels, job % parts, parts),
                  end = cut(pixels, job % parts + 1, parts);
    float* planes = out + (int64_t{item} * batch.channels + kGroup * group) * pixels + begin;
    vectorised(usable_bits(machine), [&](auto vectors) FLOWWARP_LAMBDA {
      draw<kGroup>(
          vectors, batch.stream(item), kind, group, end - begin,
          [=](int32_t i) FLOWWARP_LAMBDA { return begin + i; },
          [&](int32_t first, int32_t size, const NormalBlock& z) FLOWWARP_LAMBDA {
            for (int32_t c = 0; c < batch.channels_in(group); ++c) {
              float* plane = planes + c * pixels + first;
              FLOWWARP_SIMD
              for (int32_t i = 0; i < size; ++i) plane[i] = z[c][i];
            }
          });
    });
  });
}

}  // namespace flowwarp::cpu
