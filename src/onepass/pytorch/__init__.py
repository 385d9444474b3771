"""The back end of `torch.compile`. Importing any module here imports PyTorch, so `onepass` itself never does."""
