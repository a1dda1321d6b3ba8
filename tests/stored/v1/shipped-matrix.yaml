# The variants and projects that come with simdwheel. docs/reference.md explains every key.
version: 1

variants:
  sse2:
  sse4:
  avx:
  avx2:
  avx512:

baseline: sse2
default: demo

policy:
  variants: [sse2, avx2]

projects:
  # A small CNN, whose kernels are in a CMake ExternalProject that overwrites its flags.
  demo:
    source: {embedded: demo}
    workload: demo
    bench: {min_speedup: 1.2}

  # Its build script overwrites CMAKE_CXX_FLAGS, so CXXFLAGS reach only the Python binding.
  sentencepiece:
    source: sentencepiece==0.2.2
    patches:
      - builders/patches/sentencepiece-0.2.2-offline.patch
      - builders/patches/sentencepiece-0.2.2-bmi2.patch

  # It appends -march=native.
  hnswlib:
    source: hnswlib==0.8.0
    requires: [numpy==1.26.4]  # Newer ones need sse4.
    workload: {name: verify/examples/nearest_neighbours.py, requires: [numpy==1.26.4]}

  # Setting CFLAGS takes away its -O3. It adds -msse4, so its lowest variant is sse4.
  pillow-simd:
    source: pillow-simd==12.1.1.post0
    needs: [jpeglib.h (libjpeg-dev), zlib.h (zlib1g-dev)]
    baseline: sse4
    smoke_test: from PIL import Image; Image.new("RGB", (64, 64)).resize((16, 16))
    workload: verify/examples/resize.py

  # ggml adds -march=native, or else -mavx2 and the like. With those off, the variant decides.
  pywhispercpp:
    source: pywhispercpp==1.5.1
    env:
      CMAKE_ARGS: >-
        -DGGML_NATIVE=OFF -DGGML_SSE42=OFF -DGGML_AVX=OFF -DGGML_AVX2=OFF -DGGML_BMI2=OFF
        -DGGML_FMA=OFF -DGGML_F16C=OFF -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON
    requires: [numpy==1.26.4]
    smoke_test: import _pywhispercpp
    workload: verify/examples/detect_language.py
    bench: {tolerance: 0.02}  # Its weights and some sums have 16 bits.

  torch:
    recipe: torch
    source: {git: "https://github.com/pytorch/pytorch.git", ref: v2.13.0}
    options: {profile: minimal}
    workload: torch-resnet18

  # The same recipe on the source and libraries of Debian 12.
  torch-debian:
    recipe: torch
    source:
      debian: pool/main/p/pytorch/pytorch_1.13.1+dfsg.orig.tar.xz
      sha256: d0355588b8528566d477e6ebf1b4d9d036a6fd75711339f66b27472ce5879dc7
      extra:
        # For the headers of pocketfft and kineto, which the tarball leaves out.
        debian:
          debian: pool/main/p/pytorch/pytorch_2.6.0+dfsg-7.debian.tar.xz
          sha256: 3290d4e5168b6e44191882213f61ad41c134a912fe11a44364c2e74f81f68af0
    patches:
      - builders/patches/torch-1.13-system-libraries.patch
      - builders/patches/torch-1.13-precompiled-headers.patch
      - builders/patches/torch-1.13-optimisation.patch
    prepare:
      - cp debian/pocketfft/pocketfft_hdronly.h third_party/pocketfft/
      - mkdir -p third_party/kineto/libkineto third_party/flatbuffers/include
      - cp -r debian/kineto/libkineto/include third_party/kineto/libkineto/
      - ln -sf /usr/include/flatbuffers third_party/flatbuffers/include/
      - cd torch/csrc/jit/serialization && flatc --cpp --gen-mutable --scoped-enums mobile_bytecode.fbs
    env: {CC: clang, CXX: clang++}
    options:
      profile: minimal
      USE_SYSTEM_LIBS: ON
      USE_PRECOMPILED_HEADERS: ON
      USE_OPENMP: OFF
      # Only the kernels are optimised, which suits a trial on a few cores. Make it -O2 for real use.
      CMAKE_CXX_FLAGS_RELEASE: -O0 -DNDEBUG
      ONNX_NAMESPACE: onnx
      BLAS: Generic
      GENERIC_BLAS_LIBRARIES: blas
    needs:
      - clang++ (clang)
      - flatc (flatbuffers-compiler)
      - protoc (protobuf-compiler)
      - cblas.h (libblas-dev)
      - cpuinfo.h (libcpuinfo-dev)
      - /usr/include/eigen3 (libeigen3-dev)
      - flatbuffers/flatbuffers.h (libflatbuffers-dev)
      - fmt/format.h (libfmt-dev)
      - fp16.h (libfp16-dev)
      - fxdiv.h (libfxdiv-dev)
      - google/protobuf/message.h (libprotobuf-dev)
      - google/protobuf/compiler/plugin.h (libprotoc-dev)
      - onnx/onnx_pb.h (libonnx-dev)
      - psimd.h (libpsimd-dev)
      - pthreadpool.h (libpthreadpool-dev)
      - pybind11/pybind11.h (pybind11-dev)
      - sleef.h (libsleef-dev)
      - xnnpack.h (libxnnpack-dev)
    requires: [numpy<2]
    smoke_test: |
      import torch
      model = torch.nn.Sequential(
          torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(288, 4)
      )
      images, labels = torch.rand(16, 3, 8, 8), torch.arange(16) % 4
      optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
      losses = []
      for _ in range(20):
          optimiser.zero_grad()
          loss = torch.nn.functional.cross_entropy(model(images), labels)
          loss.backward()
          optimiser.step()
          losses.append(loss.item())
      assert losses[-1] < losses[0], losses
    workload: {name: torch-resnet18 --size 64, requires: [numpy<2]}  # The reference BLAS is slow.

  tensorflow:
    recipe: tensorflow
    source: {git: "https://github.com/tensorflow/tensorflow.git", ref: v2.21.0}
    workload: tf_cnn_benchmarks

  tflite:
    recipe: tflite
    source: {git: "https://github.com/tensorflow/tensorflow.git", ref: v2.14.1}
    requires: [numpy<2]
    workload: {name: tflite-cnn, requires: [numpy<2]}

  # The same recipe on Debian's sources, in a container of Debian 12.
  tflite-debian:
    recipe: tflite
    execution: {executor: docker}
    source:
      debian: pool/main/t/tensorflow/tensorflow_2.14.1+dfsg.orig.tar.xz
      sha256: 9dfff0627def4e999f66a80d0fb57fd0651d12d525dcd67d6c24f1e9bca72b93
      # Debian's patches, and four libraries that Debian 12 lacks at these versions.
      extra:
        debian:
          debian: pool/main/t/tensorflow/tensorflow_2.14.1+dfsg-3.1.debian.tar.xz
          sha256: 05f0c158488289368b06664d0e6e54a9d408936c479c9529e5f6fe9fa41b72a0
        deps/flatbuffers:
          debian: pool/main/f/flatbuffers/flatbuffers_23.5.26+dfsg.orig.tar.xz
          sha256: 0d309fd2c47bbbebd450e68d1419c336d53d1b8f5ce47e1f1f7f28f452fc6f3b
        deps/fft2d:
          debian: pool/main/o/oourafft/oourafft_1.0.orig.tar.gz
          sha256: 5f4dabc2ae21e1f537425d58a49cdca1c49ea11db0d6271e2a4b27e9697548eb
        deps/cpuinfo:
          debian: pool/main/c/cpuinfo/cpuinfo_0.0~git20250905.877328f.orig.tar.xz
          sha256: 557ca404a3836b9f335a3a06b65ff9fe9dbaaefab7fb5c0185f53d9f33615a10
        deps/ruy:
          debian: pool/main/r/ruy/libruy-dev_0.0.0~git20230215.21a85fe-2_amd64.deb
          sha256: 8ae5a08f2ae32d497dbd3dce143505da62e1d4ea667e9358cf7ddfd95868c6b8
    prepare:
      - patch -p1 < debian/patches/disable-ml_dtypes.patch
      - echo 'set(cpuinfo_FOUND TRUE)' >> tensorflow/lite/tools/cmake/modules/Findcpuinfo.cmake
      # ruy was compiled for a newer glibc, which has another name for this one function.
      - for file in deps/ruy/lib/*/*.a; do objcopy --redefine-sym __isoc23_strtol=strtol "$file"; done
    keep: [deps/ruy]
    options:
      TFLITE_ENABLE_XNNPACK: OFF
      TFLITE_ENABLE_NNAPI: OFF
      CMAKE_FIND_PACKAGE_PREFER_CONFIG: ON
      CMAKE_PREFIX_PATH: "{source}/deps/ruy"
      FETCHCONTENT_SOURCE_DIR_FLATBUFFERS: "{source}/deps/flatbuffers"
      CMAKE_IGNORE_PATH: /usr/lib/cmake/cpuinfo;/lib/cmake/cpuinfo  # Older than ruy expects.
      FETCHCONTENT_SOURCE_DIR_CPUINFO: "{source}/deps/cpuinfo"
      FETCHCONTENT_SOURCE_DIR_FFT2D: "{source}/deps/fft2d"
      SYSTEM_FARMHASH: ON
      SYSTEM_PTHREADPOOL: ON
      CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES: /usr/include/gemmlowp
    needs:
      - absl/strings/str_cat.h (libabsl-dev)
      - /usr/include/eigen3 (libeigen3-dev)
      - farmhash.h (libfarmhash-dev)
      - fp16.h (libfp16-dev)
      - /usr/include/gemmlowp (libgemmlowp-dev)
      - NEON_2_SSE.h (libneon-2-sse-dev)
      - pthreadpool.h (libpthreadpool-dev)
    requires: [numpy<2]
    smoke_test: from tflite_runtime import interpreter
    workload: {name: tflite-cnn, requires: [numpy<2]}
