"""Readers that turn ELF, PE and Mach-O files into one kind of `Image`."""
