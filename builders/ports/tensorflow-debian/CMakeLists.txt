cmake_minimum_required(VERSION 3.18)
project(kernels CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# The published wheel exports functions of the same names. Calls must stay within this library.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(published "${PROJECT_SOURCE_DIR}/published/tensorflow")

set(sources
    avgpooling_op bias_op conv_grad_filter_ops conv_grad_filter_ops_launcher conv_grad_input_ops
    conv_grad_input_ops_float conv_ops_float conv_ops_fused_float matmul_op_fused matmul_op_real
    maxpooling_op relu_op)
list(TRANSFORM sources REPLACE ".+" "upstream/tensorflow/core/kernels/\\0.cc")

add_library(kernels MODULE ${sources})
target_include_directories(kernels SYSTEM PRIVATE
    "${published}/include" "${published}/include/external/gemmlowp" upstream)
# The alignment is part of the published wheel's ABI, at every level.
target_compile_definitions(kernels PRIVATE EIGEN_MAX_ALIGN_BYTES=64 EIGEN_USE_THREADS=)
target_precompile_headers(kernels PRIVATE overrides.h)
target_link_libraries(kernels PRIVATE
    "${published}/libtensorflow_cc.so.2" "${published}/libtensorflow_framework.so.2")
target_link_options(kernels PRIVATE LINKER:-Bsymbolic LINKER:--no-undefined)

# TensorFlow loads each library of this folder when it is imported.
install(TARGETS kernels DESTINATION tensorflow-plugins)
install(FILES tensorflow_kernels.pth DESTINATION .)
