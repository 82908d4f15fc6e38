"""Faster float32 kernels on x86 CPUs, for the same arithmetic up to rounding."""

import platform
from functools import partial

import torch
from torch import nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_MIN_ROWS = 32  # Below these sizes, converting to oneDNN's layout costs more than it saves.
_MIN_WEIGHTS = 100_000  # A linear layer with fewer weights keeps PyTorch's own kernel.


def use_fast_kernels(network: nn.Module) -> None:
    """Fuse GELU, and send large linear layers through oneDNN where that is faster."""
    weight = next(network.parameters())
    on_x86 = weight.device.type == "cpu" and platform.machine() in ("x86_64", "AMD64")
    if not (on_x86 and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()):
        return
    by_onednn = _prefers_onednn()
    for module in network.modules():
        if isinstance(module, NewGELUActivation):
            module.forward = partial(nn.functional.gelu, approximate="tanh")  # type: ignore[method-assign]
        elif by_onednn and isinstance(module, nn.Linear | Conv1D) and module.weight.numel() >= _MIN_WEIGHTS:
            if isinstance(module, Conv1D):
                module.weight.data = module.weight.data.T.contiguous().T  # The same values, laid out as Linear's are.
            module.forward = partial(_linear, module)  # type: ignore[method-assign]


def _prefers_onednn() -> bool:
    """Return whether oneDNN is faster. PyTorch's default leaves AVX-512 unused on AMD CPUs, but wins otherwise."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    can_tell = hasattr(torch.cpu, "get_capabilities")  # Older releases lack it.
    return not (can_tell and "Intel" in torch.cpu.get_capabilities().get("cpu_name", ""))


def _linear(module: nn.Linear | Conv1D, inputs: torch.Tensor) -> torch.Tensor:
    weight = module.weight.T if isinstance(module, Conv1D) else module.weight
    rows = inputs.reshape(-1, inputs.shape[-1])
    if len(rows) < _MIN_ROWS or not rows.is_cpu or rows.dtype != torch.float32:
        return nn.functional.linear(inputs, weight, module.bias)
    return nn.functional.linear(rows.to_mkldnn(), weight, module.bias).to_dense().view(*inputs.shape[:-1], -1)
