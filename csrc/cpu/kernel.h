// The CPU kernels. They know nothing of torch, and keep no threads of their own.
#pragma once

#include <functional>

#include "common/step.h"

namespace flowwarp::cpu {

struct Machine {
  int32_t vector_bits;  // the widest vectors to use, if the processor has them
  int32_t threads;
  // Calls job(0) to job(count - 1), in any order or at once.
  void (*run_jobs)(int64_t count, const std::function<void(int64_t)>& job);
};

void warp_step(const Batch& batch, const Tensors& tensors, const Machine& machine);

void fill_normals(const Batch& batch, Draw kind, float* out, const Machine& machine);

}  // namespace flowwarp::cpu
