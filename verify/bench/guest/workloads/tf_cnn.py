"""A small TensorFlow CNN. It is a graph in a session, which TensorFlow 1 and 2 both run."""

from argparse import ArgumentParser
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from ..driver import Options

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def setup(options: Options) -> Callable[[], Any]:
    """Build the graph, with weights from a fixed seed."""
    parser = ArgumentParser("tf-cnn")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--size", type=int, default=64)
    args = parser.parse_args()
    v1 = getattr(getattr(tf, "compat", tf), "v1", tf)
    if hasattr(v1, "disable_eager_execution"):
        v1.disable_eager_execution()
    random, dtype = np.random.RandomState(0), _DTYPES[options.precision]

    def weights(*shape: int) -> Any:
        limit = (6 / np.prod(shape[:-1])) ** 0.5
        return tf.cast(random.uniform(-limit, limit, shape).astype("float32"), dtype)

    images = random.uniform(-1, 1, (args.batch, args.size, args.size, 3)).astype("float32")
    index = options.device.partition(":")[2] or 0
    with tf.device("/cpu:0" if options.device == "cpu" else f"/gpu:{index}"):
        # A placeholder, as TensorFlow would fold a network of constants into its answer.
        feed = v1.placeholder("float32", images.shape)
        x, channels = tf.cast(feed, dtype), 3
        for width in (32, 64, 128, 256):
            x = v1.nn.conv2d(x, weights(3, 3, channels, width), [1, 1, 1, 1], "SAME")
            x = tf.nn.relu(tf.nn.bias_add(x, weights(width, 1)[:, 0]))
            x, channels = v1.nn.max_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], "SAME"), width
        logits = tf.cast(tf.matmul(tf.reduce_mean(x, [1, 2]), weights(channels, 100)), "float32")
    threads = {"intra_op_parallelism_threads": options.threads, "inter_op_parallelism_threads": 1}
    session = v1.Session(config=v1.ConfigProto(**threads))
    return lambda: session.run(logits, {feed: images})


def run(step: Callable[[], Any]) -> Any:
    """Classify one batch."""
    return step()
