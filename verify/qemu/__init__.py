"""Runs Python under qemu-user as a chosen CPU."""
