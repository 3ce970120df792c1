// Runs the CUDA kernels' phases on the host: on several threads, in an order that no two calls
// share.
#include <algorithm>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "cuda/phases.h"

namespace {

using namespace flowwarp;

// Calls run(item, block, pixel) once for each, as a launch would.
template <class Run>
void launch(const Batch& batch, int32_t blocks, Run run) {
  static std::mt19937 shuffler(0);
  std::vector<int64_t> order(batch.items * blocks * batch.pixels());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), shuffler);
  constexpr size_t kThreads = 3;
  std::vector<std::thread> threads;
  for (size_t first = 0; first < kThreads; ++first) {
    threads.emplace_back([&, first] {
      for (size_t i = first; i < order.size(); i += kThreads) {
        const int64_t layer = order[i] / batch.pixels();
        run(layer / blocks, layer % blocks, order[i] % batch.pixels());
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

extern "C" void warp_step(const Batch* batch, const Tensors* tensors) {
  // Like a GPU's, the scratch starts as rubbish except where the launcher clears it.
  const size_t quads = cuda::Layout(*batch, nullptr).bytes / sizeof(Quad);
  std::vector<Quad> scratch(quads, Quad{{1e30f, -1e30f, 3e9f, NAN}});
  const cuda::Layout layout(*batch, scratch.data());
  std::fill_n(scratch.begin(), layout.zeroed_bytes / sizeof(Quad), Quad{});
  const cuda::Step step{*batch, *tensors, layout.graph};
  cuda::launch_phases([&](auto phase) {
    using Phase = decltype(phase);
    launch(*batch, step.blocks<Phase>(), [&](int32_t item, int32_t block, int32_t pixel) {
      step.run<Phase>(item, block, pixel);
    });
  });
}

extern "C" void fill_normals(const Batch* batch, uint32_t kind, float* out) {
  launch(*batch, batch->groups(), [&](int32_t item, int32_t group, int32_t pixel) {
    cuda::fill_pixel(*batch, static_cast<Draw>(kind), out, item, group, pixel);
  });
}
