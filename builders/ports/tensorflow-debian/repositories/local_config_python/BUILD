alias(name = "python_headers", actual = "@python_x86_64//:headers")
