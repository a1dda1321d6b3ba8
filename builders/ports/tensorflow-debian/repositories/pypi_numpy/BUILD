cc_library(name = "numpy_headers", hdrs = glob(["**/*.h"]), includes = ["site-packages/numpy/core/include"])
