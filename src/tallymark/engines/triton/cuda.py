"""CUDA streams and graph capture, as PyTorch and the driver show them."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tallymark.array_utils import Array
from tallymark.errors import InputError

if TYPE_CHECKING:
    import torch


def is_in_use() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.cuda.is_initialized())


def is_capturing() -> bool:
    """Whether the current stream is recording a CUDA graph."""
    return is_in_use() and bool(sys.modules["torch"].cuda.is_current_stream_capturing())


def reject_capture(operation: str, advice: str = "Call it outside the capture.") -> None:
    if is_capturing():
        raise InputError(f"{operation} cannot be captured in a CUDA graph. {advice}")


def get_capture_id(stream_handle: int) -> int:
    """A number that is unique to the capture in progress on the stream."""
    from cuda.bindings import driver

    return int(driver.cuStreamGetCaptureInfo(stream_handle)[2])


def get_current_stream(device: torch.device) -> torch.cuda.Stream | None:
    """None for fake tensors, and for those of Triton's interpreter."""
    if device.type != "cuda" or not is_in_use():
        return None
    return sys.modules["torch"].cuda.current_stream(device)  # type: ignore[no-any-return]


@contextmanager
def bypass_capture() -> Iterator[None]:
    """Run the body now, even during a capture, so that replays do not repeat it."""
    if not is_capturing():
        yield
        return
    import torch
    from cuda.bindings import driver

    # In any other mode, a capture forbids allocating and waiting on every stream.
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    _, mode = driver.cuThreadExchangeStreamCaptureMode(relaxed)
    capturing_stream = torch.cuda.current_stream()
    try:
        while is_capturing():  # PyTorch hands out pooled streams, so it may repeat this one.
            torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
        yield
        torch.cuda.current_stream().synchronize()
    finally:
        torch.cuda.set_stream(capturing_stream)
        driver.cuThreadExchangeStreamCaptureMode(mode)


def transfer_tensors(
    tensors: Iterable[Array], source: torch.cuda.Stream, target: torch.cuda.Stream
) -> None:
    """Let `target` use tensors that `source` produces. The host does not wait."""
    if source != target:
        target.wait_stream(source)
        for tensor in tensors:
            if getattr(tensor, "device", None) == target.device:
                tensor.record_stream(target)
