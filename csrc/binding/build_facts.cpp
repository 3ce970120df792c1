// How the kernels were built, for `flowwarp doctor`.
#include <pybind11/pybind11.h>

#include "cpu/simd.h"

PYBIND11_MODULE(_build_facts, module) {
  module.attr("compiler") = FLOWWARP_COMPILER;
  module.attr("torch_version") = FLOWWARP_TORCH_VERSION;
  module.attr("cuda_version") = FLOWWARP_CUDA_VERSION;
  module.attr("cuda_architectures") = FLOWWARP_CUDA_ARCHITECTURES;
  module.def("widest_vector_bits", &flowwarp::cpu::widest_vector_bits,
             "The widest vectors that the CPU kernel can use on this processor.");
}
