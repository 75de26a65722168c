"""In a confined Python worker. Adapts libraries to cells, whenever the code imports them."""
from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any
    Adapter = Callable[[ModuleType], None]


class _AdaptingLoader:
    def __init__(self, loader: Any, adapt: Adapter) -> None:
        self._loader, self._adapt = loader, adapt

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._adapt(module)


class _AdaptingFinder:
    def __init__(self, adapters: dict[str, Adapter]) -> None:
        self._adapters = adapters

    def find_spec(self, name: str, path: Sequence[str] | None,
                  target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._adapters:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec: Any = finder.find_spec(name, path, target)
            if spec is not None:
                spec.loader = _AdaptingLoader(spec.loader, self._adapters[name])
                found: ModuleSpec = spec
                return found
        return None


def adapt_on_import(adapters: dict[str, Adapter]) -> None:
    """Calls each adapter with the module of its name: now if it is loaded, or else once it is."""
    for name, adapt in adapters.items():
        if name in sys.modules:
            adapt(sys.modules[name])
    sys.meta_path.insert(0, _AdaptingFinder(adapters))
