#include "cpu/kernel.h"

#include "cpu/edges.h"
#include "cpu/finish.h"
#include "cpu/send.h"
#include "cpu/still.h"

namespace flowwarp::cpu {
namespace {

constexpr int32_t kGroupsPerSweep = 4;  // more would push the rings out of cache
constexpr int64_t kLeastPixelsPerJob = 1 << 14, kJobsPerThread = 4;
// Rings of up to this many slots (100 MB at 16 channels) are kept for the next step: mapping their
// pages anew can take as long as the step does.
constexpr int32_t kMostSlotsKept = 1 << 20;

int32_t usable_bits(const Machine& machine) {
  return lesser(machine.vector_bits, widest_vector_bits());
}

// How many parts to cut each of `frames` into. Threads take parts as they come free, so several
// each evens out parts that cost more, and threads that run slower.
int32_t parts_per_frame(const Batch& batch, const Machine& machine, int64_t frames) {
  const int64_t most = greater<int64_t>(1, batch.pixels() / kLeastPixelsPerJob);
  const int64_t jobs = machine.threads == 1 ? 1 : machine.threads * kJobsPerThread;
  return static_cast<int32_t>(lesser(most, divide_up(jobs, greater<int64_t>(frames, 1))));
}

int32_t cut(int64_t count, int64_t part, int64_t parts) {
  return static_cast<int32_t>(count * part / parts);
}

void prepare_rings(Sweep& sweep) {
  sweep.ring = sweep.reach->window() * kChunk;
  const int64_t slots = sweep.ring + kChunk;
  sweep.slots.reserve(slots);
  sweep.tallies.reserve(slots);
  sweep.arrivals.reserve(slots);
  sweep.totals.reserve(slots * sweep.planes());
  sweep.pulls.resize(sweep.reach->window());
  sweep.still.resize(sweep.reach->window());
  sweep.crowds.clear();
  memset(sweep.tallies.at(sweep.ring), 0, sizeof(uint64_t) * kChunk);
  memset(sweep.arrivals.at(sweep.ring), kHole, kChunk);
  clear_sums(sweep, sweep.ring);
}

// Finishes the band's chunks in turn, and runs each earlier stage only as far as that needs.
template <int Width>
void run_sweep(Sweep& sweep, int32_t bits) {
  const Reach& reach = *sweep.reach;
  // Runs a stage on the chunks from `next` to `last`. Before each, `earlier` gets the last chunk
  // that it depends on.
  const auto advance = [&](int32_t& next, int32_t last, auto earlier, auto stage) {
    for (; next <= last; ++next) {
      earlier(reach.ahead(next));
      const Chunk chunk = sweep.chunk(next);
      vectorised(bits, [&](auto vectors) FLOWWARP_LAMBDA { stage(vectors, chunk); });
    }
  };
  sweep.next_finish = sweep.part.first_chunk;
  int32_t next_send = reach.behind(sweep.next_finish);
  sweep.next_pull = reach.behind(next_send);
  int32_t next_land = reach.behind(sweep.next_pull), next_clear = reach.behind(next_land);

  // A ring's chunk is cleared just before the first stage that can write there.
  const auto clear_through = [&](int32_t last) {
    for (; next_clear <= last; ++next_clear) {
      memset(sweep.tallies.at(next_clear * kChunk % sweep.ring), 0, sizeof(uint64_t) * kChunk);
    }
  };
  const auto land_through = [&](int32_t last) {
    advance(next_land, last, clear_through, [&](auto, const Chunk& chunk) FLOWWARP_LAMBDA {
      std::vector<Pull>& pulls = sweep.pulls[chunk.slot / kChunk];
      if (pulls.capacity() > 2 * kChunk)
        pulls = std::vector<Pull>();  // long lists must not pile up
      pulls.clear();
      sweep.io.offset ? land<true>(sweep, chunk) : land<false>(sweep, chunk);
    });
  };
  const auto pull_through = [&](int32_t last) {
    advance(sweep.next_pull, last, land_through,
            [&](auto vectors, const Chunk& chunk) FLOWWARP_LAMBDA {
              pull(vectors, sweep, chunk);
              clear_sums(sweep, chunk.slot);
            });
  };
  const auto send_through = [&](int32_t last) {
    advance(next_send, last, pull_through, [&](auto vectors, const Chunk& chunk) FLOWWARP_LAMBDA {
      const bool still = is_still(sweep, chunk);
      sweep.still[chunk.slot / kChunk] = still;
      if (!still) send<Width>(vectors, sweep, chunk);
    });
  };
  advance(sweep.next_finish, sweep.part.end_chunk - 1, send_through,
          [&](auto vectors, const Chunk& chunk) FLOWWARP_LAMBDA {
            sweep.still[chunk.slot / kChunk] ? copy(sweep, chunk)
                                             : finish<Width>(vectors, sweep, chunk);
          });
}

std::vector<Reach> reach_of_items(const Batch& batch, const Tensors& tensors, int32_t chunks,
                                  const Machine& machine) {
  const int64_t parts = parts_per_frame(batch, machine, batch.items);
  std::vector<Span> spans(int64_t{batch.items} * chunks);
  machine.run_jobs(batch.items * parts, [&](int64_t job) {
    const int64_t item = job / parts, part = job % parts;
    const Tensors in = tensors.of_item(batch, static_cast<int32_t>(item));
    vectorised(usable_bits(machine), [&](auto) FLOWWARP_LAMBDA {
      for (int32_t c = cut(chunks, part, parts); c < cut(chunks, part + 1, parts); ++c) {
        spans[item * chunks + c] = span_of(batch, in, c);
      }
    });
  });
  std::vector<Reach> reaches;
  for (int64_t item = 0; item < batch.items; ++item)
    reaches.emplace_back(&spans[item * chunks], chunks);
  return reaches;
}

struct Job {
  int32_t item;
  Part part;
};

// Cuts one item into bands of rows and blocks of channels.
void add_jobs(const Batch& batch, const Machine& machine, int32_t item, int32_t chunks,
              int32_t window, std::vector<Job>& jobs) {
  int64_t blocks = divide_up(batch.groups(), kGroupsPerSweep);
  // A band's margins cost up to two windows of extra work. To give every thread a band that is
  // worth it; merely to even out their loads, the margins must be a small part.
  const int64_t threads = divide_up(machine.threads, batch.items);
  const int64_t needed = divide_up(threads, blocks);
  const int64_t worthwhile =
      greater(lesser<int64_t>(needed, chunks / window), chunks / (32 * window) / needed * needed);
  const int64_t bands = greater<int64_t>(
      1, lesser<int64_t>(worthwhile, parts_per_frame(batch, machine, batch.items * blocks)));
  // Flow that spans the frame allows no bands. Threads can still share out its channels.
  if (batch.pixels() >= kLeastPixelsPerJob) {
    blocks = greater(blocks, lesser<int64_t>(batch.groups(), threads / bands));
  }
  for (int64_t block = 0; block < blocks; ++block) {
    const int32_t first_group = cut(batch.groups(), block, blocks);
    const int32_t groups = cut(batch.groups(), block + 1, blocks) - first_group;
    for (int64_t band = 0; band < bands; ++band) {
      jobs.push_back(
          {item, {cut(chunks, band, bands), cut(chunks, band + 1, bands), first_group, groups}});
    }
  }
}

}  // namespace

void warp_step(const Batch& batch, const Tensors& tensors, const Machine& machine) {
  const size_t plane_bytes = batch.items * batch.pixels() * sizeof(float);
  ask_for_huge_pages(tensors.next_noise, batch.channels * plane_bytes);
  ask_for_huge_pages(tensors.next_density, plane_bytes);
  ask_for_huge_pages(tensors.next_offset, 2 * plane_bytes);
  const int32_t chunks = static_cast<int32_t>(divide_up(batch.pixels(), kChunk));
  const std::vector<Reach> reaches = reach_of_items(batch, tensors, chunks, machine);
  std::vector<Job> jobs;
  for (int32_t item = 0; item < batch.items; ++item) {
    add_jobs(batch, machine, item, chunks, reaches[item].window(), jobs);
  }
  machine.run_jobs(jobs.size(), [&](int64_t index) {
    const auto [item, part] = jobs[index];
    thread_local Sweep kept;
    Sweep& sweep = kept;
    sweep.batch = batch;
    sweep.io = tensors.of_item(batch, item);
    sweep.stream = batch.stream(item);
    sweep.part = part;
    sweep.reach = &reaches[item];
    prepare_rings(sweep);
    (batch.channels == 1 ? run_sweep<1> : run_sweep<kGroup>)(sweep, usable_bits(machine));
    if (sweep.ring > kMostSlotsKept) sweep = Sweep();
  });
}

void fill_normals(const Batch& batch, Draw kind, float* out, const Machine& machine) {
  const int64_t pixels = batch.pixels(), frames = int64_t{batch.items} * batch.groups();
  const int64_t parts = parts_per_frame(batch, machine, frames);
  ask_for_huge_pages(out, batch.items * pixels * batch.channels * sizeof(float));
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
