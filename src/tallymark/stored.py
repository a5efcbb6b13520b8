"""The public paths of the types that results and adapters are made of. Each is imported on use."""

from typing import Any

from tallymark.public_paths import STORED_LOCATIONS, import_attribute


def __getattr__(name: str) -> Any:
    return import_attribute(__name__, STORED_LOCATIONS, name, "tallymark.")


def __dir__() -> list[str]:
    return sorted(STORED_LOCATIONS)
