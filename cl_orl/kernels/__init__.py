"""cl-orl's own CPU kernels: written in Python, and compiled by LLVM when they are first used."""
