"""Takes a project through build, audit, emulation and comparison, and judges the evidence."""
