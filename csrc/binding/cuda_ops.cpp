// The private ops behind the `cuda` backend.
//
// Python passes the current stream's handle. Asking for it here would link libtorch_cuda, and then
// the library could not be built beside a torch without CUDA.
#include <torch/csrc/stable/accelerator.h>

#include "binding/tensors.h"
#include "cuda/kernel.h"

namespace flowwarp::binding {
namespace {

using torch::stable::accelerator::DeviceGuard;

cuda::Queue queue_for(const Tensor& tensor, int64_t stream) {
  return {tensor.get_device_index(), reinterpret_cast<void*>(stream)};
}

Results warp_step(Tensor noise, Tensor density, Tensor flow, int64_t seed, int64_t step,
                  std::optional<Tensor> backward_flow, std::optional<Tensor> offset,
                  int64_t stream) {
  const DeviceGuard guard(noise.get_device_index());
  const StepTensors tensors(noise, density, flow, seed, step, backward_flow, offset);
  // torch's allocator hands this out again only to later work on the same stream.
  const Tensor scratch =
      torch::stable::new_empty(noise, {cuda::scratch_bytes(tensors.batch)}, ScalarType::Byte);
  cuda::warp_step(tensors.batch, tensors.pointers(), scratch.mutable_data_ptr(),
                  queue_for(noise, stream));
  return tensors.results();
}

void fill_normals(Tensor out, int64_t seed, int64_t step, int64_t kind, int64_t stream) {
  const DeviceGuard guard(out.get_device_index());
  const Batch batch = batch_of(out, seed, step);
  cuda::fill_normals(batch, static_cast<Draw>(kind), floats_to_fill(out), queue_for(out, stream));
}

}  // namespace

STABLE_TORCH_LIBRARY(_flowwarp_cuda, m) {
  m.def("warp_step(" FLOWWARP_STEP_ARGUMENTS ", int stream) -> (Tensor, Tensor, Tensor)");
  m.def("fill_normals(" FLOWWARP_FILL_ARGUMENTS ", int stream) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(_flowwarp_cuda, CUDA, m) {
  m.impl("warp_step", TORCH_BOX(&warp_step));
  m.impl("fill_normals", TORCH_BOX(&fill_normals));
}

}  // namespace flowwarp::binding
