"""In a confined Python worker. The forms, by MIME type, in which an object offers itself."""
from __future__ import annotations

import sys

_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
_PLAIN_TYPES = frozenset({int, float, bool, str, bytes, list, tuple, dict, set})
# For all of one object, so that they fit in a frame.
_MAX_FORMS_BYTES = 32 << 20


def text_of(value: object) -> str:
    try:
        return repr(value)[:_MAX_FORMS_BYTES // 8]
    except Exception as error:
        return f"{object.__repr__(value)[:-1]}, whose repr raised {type(error).__name__}>"


def call_method(value: object, name: str, **arguments: object) -> object:
    """What a display method gives, less any metadata. None if it is missing or fails."""
    try:
        # A class has only its instances' methods, and a proxy or a mock claims to have them all.
        if isinstance(value, type) or not _defines(value, name):
            return None
        result = getattr(value, name)(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        print(f"{type(value).__name__}.{name} raised {text_of(error)}", file=sys.stderr)
        return None
    return result[0] if isinstance(result, tuple) and len(result) == 2 else result


def _defines(value: object, name: str) -> bool:
    if hasattr(type(value), name):
        return True
    try:
        return hasattr(value, name) and not hasattr(value, "_sandpool_no_such_method_")
    except Exception:
        return False


def forms_of(value: object) -> dict[str, object]:
    forms: dict[str, object] = {}
    if type(value) not in _PLAIN_TYPES:
        bundle = call_method(value, "_repr_mimebundle_", include=None, exclude=None)
        if isinstance(bundle, dict):
            forms.update(bundle)
        for mime_type, method in _METHODS.items():
            if mime_type not in forms:
                forms[mime_type] = call_method(value, method)
    if not isinstance(forms.get("text/plain"), str):
        forms["text/plain"] = text_of(value)
    return forms


def as_fields(forms: dict[str, object]) -> list[bytes]:
    """The fields of a VALUE or DISPLAY frame, text first. Ill-formed or huge forms are left out."""
    fields: list[bytes] = []
    room = _MAX_FORMS_BYTES
    for mime_type in sorted(forms, key=lambda name: name != "text/plain"):
        data = _encode(mime_type, forms[mime_type]) if isinstance(mime_type, str) else None
        if data is not None and len(data) <= room:
            room -= len(data)
            fields += (mime_type.encode(errors="replace"), data)
    return fields


def _encode(mime_type: str, data: object) -> bytes | None:
    if isinstance(data, (bytes, bytearray, memoryview)):
        return bytes(data)
    try:
        if isinstance(data, str):
            if mime_type.startswith("image/") and not mime_type.endswith("+xml"):
                import binascii
                return binascii.a2b_base64(data)
            return data.encode(errors="backslashreplace")
        if data is not None and mime_type.endswith(("/json", "+json")):
            import json
            return json.dumps(data, default=str).encode()
    except (TypeError, ValueError, RecursionError):
        pass
    return None
