cmake_minimum_required(VERSION 3.18)
project(network LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
include(ExternalProject)

# The usual mistake, made on purpose. Giving the sub-build flags of its own replaces both
# CMAKE_CXX_FLAGS and CXXFLAGS, so that no SIMD flag reaches the code that does the work.
set(kernels_library ${CMAKE_CURRENT_BINARY_DIR}/kernels/libkernels.a)
ExternalProject_Add(kernels
  SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/kernels
  BINARY_DIR ${CMAKE_CURRENT_BINARY_DIR}/kernels
  CMAKE_ARGS "-DCMAKE_CXX_FLAGS=-O3 -fPIC" -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
  BUILD_BYPRODUCTS ${kernels_library}
  INSTALL_COMMAND "")

Python_add_library(simdwheel_demo MODULE WITH_SOABI src/module.cpp src/network.cpp)
add_dependencies(simdwheel_demo kernels)
target_compile_features(simdwheel_demo PRIVATE cxx_std_17)
target_include_directories(simdwheel_demo PRIVATE kernels)
target_link_libraries(simdwheel_demo PRIVATE ${kernels_library})
install(TARGETS simdwheel_demo DESTINATION .)
