"""What traced code holds in place of a module, class, function or object. It passes every use to a handler."""

from typing import Any, Protocol

_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow lshift rshift and or xor matmul"
_SPECIAL = """call len iter next reversed contains getitem setitem delitem delattr bool hash eq ne lt le gt ge neg pos
    abs invert int float complex index round floor ceil trunc str repr format bytes enter exit array"""


class Handler(Protocol):
    def get(self, proxy: "Proxy", name: str) -> Any: ...

    def set(self, proxy: "Proxy", name: str, value: Any) -> None: ...

    def special(self, proxy: "Proxy", name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class Proxy:
    """Its own __dict__ holds the attributes written so far, where object.__setattr__ puts them too."""

    __slots__ = ("__dict__", "_onepass_handler")

    def __init__(self, handler: Handler) -> None:
        object.__setattr__(self, "_onepass_handler", handler)

    def __getattribute__(self, name: str) -> Any:
        return Proxy if name == "__class__" else handler_of(self).get(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        handler_of(self).set(self, name, value)


def handler_of(proxy: Proxy) -> Any:
    return object.__getattribute__(proxy, "_onepass_handler")


def written(proxy: Proxy) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(proxy, "__dict__")
    return attributes


def _forward(name: str) -> None:
    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        return handler_of(self).special(self, name, args, kwargs)

    setattr(Proxy, name, method)


for _name in (*_SPECIAL.split(), *(prefix + name for name in _ARITHMETIC.split() for prefix in ("", "r", "i"))):
    _forward(f"__{_name}__")
