"""The audit: which CPUs a wheel needs, found without running it."""

from simdwheel.moved import forwarding

__getattr__ = forwarding(__name__, "run", "audit")
