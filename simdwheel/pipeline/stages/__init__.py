"""The stages, which make evidence. Each skips its work while what it saved is current."""
