#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/kernel.h"
#include "cuda/phases.h"

namespace flowwarp::cuda {
namespace {

constexpr int32_t kThreads = 256;
constexpr int32_t kMostGridRows = 65535;

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch does not report it again
  throw std::runtime_error(std::string("CUDA failed while ") + doing + ": " +
                           cudaGetErrorString(status));
}

// x covers the pixels, y the blocks of channels and z the items.
dim3 grid_for(const Batch& batch, int32_t blocks) {
  return dim3(static_cast<uint32_t>(divide_up(batch.pixels(), kThreads)), blocks,
              lesser(batch.items, kMostGridRows));
}
static_assert(kMaxChannels / kGroup <= kMostGridRows);

template <class Phase>
__global__ void __launch_bounds__(kThreads) phase_kernel(const Step step) {
  const int32_t pixel = blockIdx.x * kThreads + threadIdx.x;
  if (pixel >= step.batch.pixels()) return;
  for (int32_t item = blockIdx.z; item < step.batch.items; item += gridDim.z) {
    step.run<Phase>(item, blockIdx.y, pixel);
  }
}

__global__ void __launch_bounds__(kThreads) fill_kernel(const Batch batch, Draw kind, float* out) {
  const int32_t pixel = blockIdx.x * kThreads + threadIdx.x;
  if (pixel >= batch.pixels()) return;
  for (int32_t item = blockIdx.z; item < batch.items; item += gridDim.z) {
    fill_pixel(batch, kind, out, item, blockIdx.y, pixel);
  }
}

// This library has its own copy of the CUDA runtime, so it selects the device for itself.
cudaStream_t enter(Queue queue) {
  check(cudaSetDevice(queue.device), "selecting the device");
  return static_cast<cudaStream_t>(queue.stream);
}

}  // namespace

int64_t scratch_bytes(const Batch& batch) { return Layout(batch, nullptr).bytes; }

void warp_step(const Batch& batch, const Tensors& tensors, void* scratch, Queue queue) {
  if (batch.items == 0) return;
  const cudaStream_t stream = enter(queue);
  const Layout layout(batch, scratch);
  check(cudaMemsetAsync(scratch, 0, layout.zeroed_bytes, stream), "clearing the graph");
  const Step step{batch, tensors, layout.graph};
  launch_phases([&](auto phase) {
    using Phase = decltype(phase);
    phase_kernel<Phase><<<grid_for(batch, step.blocks<Phase>()), kThreads, 0, stream>>>(step);
    check(cudaGetLastError(), "launching a step");
  });
}

void fill_normals(const Batch& batch, Draw kind, float* out, Queue queue) {
  if (batch.items == 0) return;
  fill_kernel<<<grid_for(batch, batch.groups()), kThreads, 0, enter(queue)>>>(batch, kind, out);
  check(cudaGetLastError(), "launching a draw");
}

}  // namespace flowwarp::cuda
