cmake_minimum_required(VERSION 3.18)
project(kernels LANGUAGES CXX)

add_library(kernels STATIC conv.cpp dense.cpp pool.cpp)
target_compile_features(kernels PRIVATE cxx_std_17)
