alias(name = "platform_constraint", actual = "@platforms//os:linux")
