# TensorFlow Lite 2.14.1 on Debian's sources, without XNNPACK, in a container of Debian 12.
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
