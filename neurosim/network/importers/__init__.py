"""Networks from NIR files and from PyTorch modules. Only the `torch_` modules import torch."""
