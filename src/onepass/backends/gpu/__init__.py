"""NVIDIA GPUs, through generated Triton. Only `toolchain` and `emulator` import Triton itself."""
