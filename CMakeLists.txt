# Builds flowwarp's compiled parts. setup.py drives it, one target at a time, and passes:
#   TORCH_DIR, TORCH_VERSION    the torch package to build against
#   Python_EXECUTABLE, pybind11_DIR
#   CMAKE_CUDA_COMPILER         only if the CUDA library is wanted
cmake_minimum_required(VERSION 3.24)
project(flowwarp LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/modules)
set(CMAKE_SKIP_RPATH ON) # torch has loaded its own libraries before ours
include_directories(csrc)

# No fast-math and no fused multiply-add, so that every vector width gives the same bits. The other
# two flags change no value; without them sqrtf and floorf do not vectorise.
if(NOT MSVC)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-fno-trapping-math;-Wall>")
endif()

# A library of torch ops on the stable ABI, which loads in torch 2.11 and later.
find_library(TORCH_CPU_LIBRARY torch_cpu PATHS ${TORCH_DIR}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
function(add_op_library name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX ".so")
  target_include_directories(${name} SYSTEM PRIVATE ${TORCH_DIR}/include)
  target_compile_definitions(${name} PRIVATE TORCH_TARGET_VERSION=0x020b000000000000)
  target_link_libraries(${name} PRIVATE ${TORCH_CPU_LIBRARY})
endfunction()

add_op_library(_cpu csrc/cpu/kernel.cpp csrc/binding/cpu_ops.cpp)

set(architectures "")
if(CMAKE_CUDA_COMPILER)
  # TORCH_CUDA_ARCH_LIST as torch reads it, such as "8.0;9.0+PTX". PTX serves later cards.
  set(architectures "$ENV{TORCH_CUDA_ARCH_LIST}")
  if(NOT architectures)
    set(architectures "7.5 8.0 9.0+PTX")
  endif()
  string(REPLACE ";" " " architectures "${architectures}")
  string(REPLACE "." "" codes "${architectures}")
  separate_arguments(codes UNIX_COMMAND "${codes}")
  list(TRANSFORM codes APPEND "-real")
  list(TRANSFORM codes REPLACE "\\+PTX-real" "")
  set(CMAKE_CUDA_ARCHITECTURES ${codes})

  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  add_op_library(_cuda csrc/cuda/kernel.cu csrc/binding/cuda_ops.cpp)
  target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--ptxas-options=--warn-on-spills>")
endif()

find_package(Python COMPONENTS Interpreter Development.Module)
if(Python_Development.Module_FOUND)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_build_facts NO_EXTRAS csrc/binding/build_facts.cpp)
  target_compile_definitions(_build_facts PRIVATE
    FLOWWARP_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
    FLOWWARP_TORCH_VERSION="${TORCH_VERSION}"
    FLOWWARP_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}"
    FLOWWARP_CUDA_ARCHITECTURES="${architectures}")
endif()
