"""The `callbacks_factory` entry points. Every `Trainer` imports this, so it must stay light."""

import sys


def _create_callbacks(package: str) -> list[object]:
    if "tallymark.lightning" not in sys.modules:
        return []
    from tallymark.torch.lightning_callback import create_callback

    return [create_callback(package)]


def create_lightning_callbacks() -> list[object]:
    return _create_callbacks("lightning.pytorch")


def create_pytorch_lightning_callbacks() -> list[object]:
    return _create_callbacks("pytorch_lightning")
