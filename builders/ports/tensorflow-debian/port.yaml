# TensorFlow 2.14.1 on the source and libraries of Debian 12, less the parts that need LLVM.
recipe: tensorflow
source:
  debian: pool/main/t/tensorflow/tensorflow_2.14.1+dfsg.orig.tar.xz
  sha256: 9dfff0627def4e999f66a80d0fb57fd0651d12d525dcd67d6c24f1e9bca72b93
  extra:
    port: .
    # Debian 12's Abseil is too old. This one is compiled at the variant's level.
    deps/com_google_absl:
      debian: pool/main/a/abseil/abseil_20240722.0.orig.tar.gz
      sha256: df6d1f5ef540725f3851201176a60486aab332410788465c9877910bb471c34a
    deps/bazel_skylib:
      debian: pool/main/b/bazel-skylib/bazel-skylib_1.0.3.orig.tar.xz
      sha256: b22f0f38d9a1ac565fce8a43df3d284f6b8e5e8775bda54b5cb687bed46b6ea4
    deps/fft2d:
      debian: pool/main/o/oourafft/oourafft_1.0.orig.tar.gz
      sha256: 5f4dabc2ae21e1f537425d58a49cdca1c49ea11db0d6271e2a4b27e9697548eb
patches: [generators.patch, leave-out.patch, libraries.patch]
prepare:
  # The build imports TensorFlow to write its Python API.
  - python -m pip install --quiet -r port/requirements.txt
  # Only the headers of Eigen and four other libraries are taken from the published wheel.
  - python -m pip download --quiet --no-deps --dest port tensorflow-cpu==2.14.1
  - python port/leave_out.py
  - python port/workspace.py port/tensorflow_cpu-*.whl
options:
  wheel_name: tensorflow
  bazel_version: 6.5.0
  contractions: eigen
needs:
  - clang-16
  - flatc (flatbuffers-compiler)
  - flock (util-linux)
  - grpc_cpp_plugin (protobuf-compiler-grpc)
  - protoc (protobuf-compiler)
  - curl/curl.h (libcurl4-openssl-dev)
  - double-conversion/utils.h (libdouble-conversion-dev)
  - farmhash.h (libfarmhash-dev)
  - flatbuffers/flatbuffers.h (libflatbuffers-dev)
  - gif_lib.h (libgif-dev)
  - google/protobuf/compiler/plugin.h (libprotoc-dev)
  - grpcpp/grpcpp.h (libgrpc++-dev)
  - highwayhash/highwayhash.h (libhighwayhash-dev)
  - jpeglib.h (libjpeg-dev)
  - jsoncpp/json/json.h (libjsoncpp-dev)
  - nsync.h (libnsync-dev)
  - openssl/evp.h (libssl-dev)
  - png.h (libpng-dev)
  - re2/re2.h (libre2-dev)
  - snappy.h (libsnappy-dev)
  - sqlite3.h (libsqlite3-dev)
  - unicode/uchar.h (libicu-dev)
requires: [numpy<2]
smoke_test: |
  import tensorflow as tf
  layers = tf.keras.layers
  model = tf.keras.Sequential([layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(1)])
  model.compile("adam", "mse")
  fit = model.fit(tf.random.normal((8, 8, 8, 1)), tf.ones(8), epochs=20, verbose=0)
  assert fit.history["loss"][-1] < fit.history["loss"][0]
