# PyTorch 2.6.0 on the source and libraries of Debian 13, with Eigen's BLAS as a sub-build.
recipe: torch
execution: {executor: docker, base_image: "debian:13", dockerfile: Dockerfile}
source:
  debian: pool/main/p/pytorch/pytorch_2.6.0+dfsg.orig.tar.xz
  sha256: 099a9601bc40d67656e75735c44abedb0fbe92d08817852ab7472eebb7e6ddff
  extra:
    debian:
      debian: pool/main/p/pytorch/pytorch_2.6.0+dfsg-7.debian.tar.xz
      sha256: 3290d4e5168b6e44191882213f61ad41c134a912fe11a44364c2e74f81f68af0
    third_party/eigen:
      debian: pool/main/e/eigen3/eigen3_3.4.0.orig.tar.bz2
      sha256: b4c198460eba6f28d34894e3a5710998818515104d6e74e5cc331ce31e46e626
patches: [precompiled-headers.patch, registration.patch]
prepare:
  # Debian's patches, less the one that fixes the version. A wheel needs the RPATH that they empty.
  - for name in $(grep -v version debian/patches/series); do patch -p1 < debian/patches/$name; done
  - sed -i 's/(CMAKE_INSTALL_RPATH "")/(CMAKE_INSTALL_RPATH "$ORIGIN")/' cmake/Dependencies.cmake
  - sed -i '/option(HAVE_SOVERSION/s/ON)/OFF)/' CMakeLists.txt
  - cd torch/csrc/jit/serialization && flatc --cpp --gen-mutable --scoped-enums mobile_bytecode.fbs
env:
  CC: clang
  CXX: clang++
  LDFLAGS: -fuse-ld=lld
  # Or PyTorch links GCC's libgomp, which lacks what clang's code calls, and the import fails.
  CMAKE_LIBRARY_PATH: /usr/lib/llvm-19/lib
  # Without these, ccache keeps no unit that uses a precompiled header.
  CCACHE_SLOPPINESS: pch_defines,time_macros,include_file_mtime,include_file_ctime
  CXXFLAGS: -Xclang -fno-pch-timestamp
options:
  profile: minimal
  BLAS: Eigen
  USE_SYSTEM_LIBS: ON
  USE_PRECOMPILED_HEADERS: ON
  CMAKE_CXX_FLAGS_RELEASE: -O2 -DNDEBUG
  ONNX_NAMESPACE: onnx
repair: true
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
