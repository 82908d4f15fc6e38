"""Chooses the PyTorch device that the `device` setting names."""

from typing import TYPE_CHECKING, Literal

from w2c.runs.errors import UserError

if TYPE_CHECKING:
    import torch

DeviceName = Literal["auto", "cpu", "cuda", "mps"]


def pick_device(name: str) -> "torch.device":
    """Return the named device. `auto` takes CUDA where there is one, and else the CPU."""
    import torch

    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        return torch.device("cuda" if available["cuda"] else "cpu")
    if not available.get(name):
        usable = ", ".join(device for device, present in available.items() if present)
        raise UserError(f"device={name} is not available to PyTorch {torch.__version__} here. Available: {usable}.")
    return torch.device(name)


def check_device(name: str) -> None:
    """Refuse a device that is not there, even for work that puts nothing on it. `auto` and `cpu` import no PyTorch."""
    if name not in ("auto", "cpu"):
        pick_device(name)
