// From torch's tensors to the kernels' pointers, on torch's stable ABI.
//
// The public op explains bad arguments. These checks repeat only what memory safety rests on, since
// the private ops can be called directly.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <tuple>

#include "common/step.h"

#define FLOWWARP_STEP_ARGUMENTS                                                            \
  "Tensor noise, Tensor density, Tensor flow, int seed, int step, Tensor? backward_flow, " \
  "Tensor? offset"
#define FLOWWARP_FILL_ARGUMENTS "Tensor(a!) out, int seed, int step, int kind"

namespace flowwarp::binding {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Results = std::tuple<Tensor, Tensor, Tensor>;

inline Batch batch_of(const Tensor& noise, int64_t seed, int64_t step) {
  STD_TORCH_CHECK(noise.dim() == 3 || noise.dim() == 4, "noise must have 3 or 4 axes");
  STD_TORCH_CHECK(noise.scalar_type() == ScalarType::Float, "noise must be float32");
  const int64_t items = noise.dim() == 4 ? noise.size(0) : 1;
  const int64_t channels = noise.size(-3), height = noise.size(-2), width = noise.size(-1);
  STD_TORCH_CHECK(channels > 0 && height > 0 && width > 0, "noise must not be empty");
  STD_TORCH_CHECK(items <= kMaxItems && channels <= kMaxChannels && height <= kMaxSide &&
                      width <= kMaxSide && height * width <= kMaxPixels,
                  "noise is too large");
  return {static_cast<int32_t>(items), static_cast<int32_t>(channels), static_cast<int32_t>(height),
          static_cast<int32_t>(width), static_cast<uint64_t>(seed),    static_cast<uint32_t>(step)};
}

inline float* floats_to_fill(const Tensor& out) {
  STD_TORCH_CHECK(out.is_contiguous(), "out must be contiguous");
  return static_cast<float*>(out.mutable_data_ptr());
}

// Holds a step's contiguous inputs and new outputs while a kernel uses their pointers.
class StepTensors {
 public:
  const Batch batch;

  StepTensors(const Tensor& noise, const Tensor& density, const Tensor& flow, int64_t seed,
              int64_t step, const std::optional<Tensor>& backward_flow,
              const std::optional<Tensor>& offset)
      : batch(batch_of(noise, seed, step)),
        noise_(dense(noise)),
        density_(checked(density, 1, "density")),
        flow_(checked(flow, 2, "flow")),
        results_(torch::stable::new_empty(noise, noise.sizes()),
                 torch::stable::new_empty(density, density.sizes()),
                 torch::stable::new_empty(flow, flow.sizes())) {
    if (backward_flow) backward_flow_ = checked(*backward_flow, 2, "backward_flow");
    if (offset) offset_ = checked(*offset, 2, "offset");
  }

  Tensors pointers() const {
    const auto in = [](const Tensor& t) { return static_cast<const float*>(t.const_data_ptr()); };
    return {in(noise_),
            in(density_),
            in(flow_),
            backward_flow_ ? in(*backward_flow_) : nullptr,
            offset_ ? in(*offset_) : nullptr,
            floats_to_fill(std::get<0>(results_)),
            floats_to_fill(std::get<1>(results_)),
            floats_to_fill(std::get<2>(results_))};
  }

  const Results& results() const { return results_; }

 private:
  static Tensor dense(const Tensor& tensor) {
    return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
  }

  Tensor checked(const Tensor& tensor, int64_t planes, const char* name) const {
    STD_TORCH_CHECK(tensor.scalar_type() == ScalarType::Float, name, " must be float32");
    STD_TORCH_CHECK(tensor.device() == noise_.device(), name, " must be on the noise's device");
    STD_TORCH_CHECK(tensor.numel() == batch.items * planes * batch.pixels(), name,
                    " must match the noise in size");
    return dense(tensor);
  }

  const Tensor noise_, density_, flow_;
  std::optional<Tensor> backward_flow_, offset_;
  const Results results_;
};

}  // namespace flowwarp::binding
