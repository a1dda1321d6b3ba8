# TensorFlow's CPU kernels from Debian's 2.14.1 source, as a plug-in for the published wheel.
source:
  path: .
  extra:
    upstream:
      debian: pool/main/t/tensorflow/tensorflow_2.14.1+dfsg.orig.tar.xz
      sha256: 9dfff0627def4e999f66a80d0fb57fd0651d12d525dcd67d6c24f1e9bca72b93
prepare:
  # It has the generated headers, the pinned Eigen and Abseil, and the libraries to link to.
  - python -m pip install --quiet --no-deps --no-compile --target published tensorflow-cpu==2.14.1
  # These name other types than float outright, where overrides.h cannot leave them out.
  - >-
    sed -Ei '/^(template struct Launch|REGISTER_BATCH_MATMUL_TOUT_CPU).*(half|bfloat16|double|int)/d'
    upstream/tensorflow/core/kernels/conv_grad_*.cc upstream/tensorflow/core/kernels/matmul_op_real.cc
needs: [g++]
unbundled: [libtensorflow_cc.so.2, libtensorflow_framework.so.2]
smoke_test: |
  import tensorflow as tf
  assert tf.reduce_sum(tf.nn.conv2d(tf.ones((1, 4, 4, 1)), tf.ones((3, 3, 1, 1)), 1, "VALID")) == 36
