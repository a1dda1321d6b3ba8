"""Emulation: runs a wheel under qemu-user as a chosen CPU."""

from simdwheel.moved import forwarding

__getattr__ = forwarding(__name__, "emulator", "emulate")
