cc_library(name = "pybind11", deps = [":all_headers", "@local_config_python//:python_headers"])
