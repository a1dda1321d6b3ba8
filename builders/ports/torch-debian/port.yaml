# PyTorch 1.13.1 on the source and libraries of Debian 12.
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
  - torch-1.13-system-libraries.patch
  - torch-1.13-precompiled-headers.patch
  - torch-1.13-optimisation.patch
prepare:
  - cp debian/pocketfft/pocketfft_hdronly.h third_party/pocketfft/
  - mkdir -p third_party/kineto/libkineto third_party/flatbuffers/include
  - cp -r debian/kineto/libkineto/include third_party/kineto/libkineto/
  - ln -sf /usr/include/flatbuffers third_party/flatbuffers/include/
  - cd torch/csrc/jit/serialization && flatc --cpp --gen-mutable --scoped-enums mobile_bytecode.fbs
env: {CC: clang, CXX: clang++}
options:
  profile: minimal
  PYTORCH_BUILD_VERSION: 1.13.1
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
