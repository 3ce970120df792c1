// The CUDA kernels' launchers. They know nothing of torch, and this header nothing of CUDA.
// Each throws std::runtime_error when CUDA reports a failure, and none waits for the GPU.
#pragma once

#include "common/step.h"

namespace flowwarp::cuda {

struct Queue {
  int32_t device;
  void* stream;  // a cudaStream_t
};

int64_t scratch_bytes(const Batch& batch);

void warp_step(const Batch& batch, const Tensors& tensors, void* scratch, Queue queue);

void fill_normals(const Batch& batch, Draw kind, float* out, Queue queue);

}  // namespace flowwarp::cuda
