// The private ops behind the `cpu` backend.
#include <atomic>

#include "binding/tensors.h"
#include "cpu/kernel.h"
#include "cpu/memory.h"

namespace flowwarp::binding {
namespace {

// torch's own threads: a DataLoader worker has one, and a pool of ours would not survive its fork.
cpu::Machine machine(int64_t vector_bits) {
  const auto run_jobs = [](int64_t count, const std::function<void(int64_t)>& job) {
    std::atomic<int64_t> next{0};  // each thread takes jobs until none is left
    torch::stable::parallel_for(0, count, 1, [&](int64_t, int64_t) {
      for (int64_t index = next++; index < count; index = next++) job(index);
    });
  };
  return {static_cast<int32_t>(vector_bits), static_cast<int32_t>(torch::stable::get_num_threads()),
          run_jobs};
}

Results warp_step(Tensor noise, Tensor density, Tensor flow, int64_t seed, int64_t step,
                  std::optional<Tensor> backward_flow, std::optional<Tensor> offset,
                  int64_t vector_bits) {
  const StepTensors tensors(noise, density, flow, seed, step, backward_flow, offset);
  cpu::warp_step(tensors.batch, tensors.pointers(), machine(vector_bits));
  return tensors.results();
}

void fill_normals(Tensor out, int64_t seed, int64_t step, int64_t kind, int64_t vector_bits) {
  const Batch batch = batch_of(out, seed, step);
  cpu::fill_normals(batch, static_cast<Draw>(kind), floats_to_fill(out), machine(vector_bits));
}

void ask_for_huge_pages(Tensor out) {
  cpu::ask_for_huge_pages(floats_to_fill(out), out.numel() * out.element_size());
}

}  // namespace

STABLE_TORCH_LIBRARY(_flowwarp_cpu, m) {
  m.def("warp_step(" FLOWWARP_STEP_ARGUMENTS ", int vector_bits) -> (Tensor, Tensor, Tensor)");
  m.def("fill_normals(" FLOWWARP_FILL_ARGUMENTS ", int vector_bits) -> ()");
  m.def("ask_for_huge_pages(Tensor(a!) out) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(_flowwarp_cpu, CPU, m) {
  m.impl("warp_step", TORCH_BOX(&warp_step));
  m.impl("fill_normals", TORCH_BOX(&fill_normals));
  m.impl("ask_for_huge_pages", TORCH_BOX(&ask_for_huge_pages));
}

}  // namespace flowwarp::binding
