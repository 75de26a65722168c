"""In a confined Python worker. The forms, by MIME type, in which an object offers itself."""
from __future__ import annotations

import io
import sys

from . import cell_shell
from .cell_options import add_data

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
_MAX_REPR_LENGTH = _MAX_FORMS_BYTES // 8
_LINE_LENGTH = 79
_MAX_LAID_OUT_LENGTH = 20000  # Jupyter would cut a longer one short, and it would take a while.


def text_of(value: object) -> str:
    try:
        text = repr(value)
    except Exception as error:
        return f"{object.__repr__(value)[:-1]}, whose repr raised {type(error).__name__}>"
    if len(text) > _MAX_REPR_LENGTH:
        print(f"text/plain was cut: it has {len(text)} characters, and a repr may have "
              f"{_MAX_REPR_LENGTH}. Write the rest to a file", file=sys.stderr)
    return text[:_MAX_REPR_LENGTH]


def _laid_out(value: object) -> str:
    """As Jupyter shows it, once IPython has been imported."""
    text, kind = text_of(value), type(value)
    pretty = sys.modules.get("IPython.lib.pretty")
    if pretty is None or len(text) > _MAX_LAID_OUT_LENGTH or kind in (str, bytes):
        return text
    shell = cell_shell.shell if cell_shell.shell and cell_shell.shell.is_ipython else None
    if kind in _PLAIN_TYPES:
        is_same = len(text) <= _LINE_LENGTH and kind is not set and not {"<", "\n"} & set(text)
    else:
        is_same = kind.__module__.startswith(("numpy", "pandas"))
    if is_same and not shell:
        return text
    stream, printers = io.StringIO(), {}
    if shell:
        plain = shell.display_formatter.formatters["text/plain"]
        printers = {"type_pprinters": plain.type_printers,
                    "deferred_pprinters": plain.deferred_printers}
    try:
        printer = pretty.RepresentationPrinter(stream, max_seq_length=0, **printers)
        printer.pretty(value)
        printer.flush()
    except Exception:
        return text
    return stream.getvalue()


def _registered_forms(value: object) -> dict[str, object]:
    """Those that the code, or a library such as SymPy, has given IPython a function for."""
    shell = cell_shell.shell
    formatters = shell.display_formatter.formatters if shell and shell.is_ipython else {}
    forms = {}
    for mime_type in formatters.keys() - {"text/plain"}:
        try:
            forms[mime_type] = formatters[mime_type].lookup(value)(value)
        except KeyError:
            pass
    return forms


def call_method(value: object, name: str, **arguments: object) -> object:
    """What a display method gives. None if it is missing or fails."""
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
    return result


def _split(given: object) -> tuple[object, object]:
    """The data, and any metadata."""
    return (given[0], given[1]) if isinstance(given, tuple) and len(given) == 2 else (given, None)


def _defines(value: object, name: str) -> bool:
    if hasattr(type(value), name):
        return True
    try:
        return hasattr(value, name) and not hasattr(value, "_sandpool_no_such_method_")
    except Exception:
        return False


def forms_of(value: object, metadata: dict[str, object]) -> dict[str, object]:
    """Adds to `metadata` what comes with them."""
    forms = _registered_forms(value)
    if type(value) not in _PLAIN_TYPES:
        bundle, notes = _split(call_method(value, "_repr_mimebundle_", include=None, exclude=None))
        if isinstance(bundle, dict):
            forms.update(bundle)
            metadata.update(notes if isinstance(notes, dict) else {})
        for mime_type, method in _METHODS.items():
            if mime_type not in forms:
                forms[mime_type], notes = _split(call_method(value, method))
                metadata.update({mime_type: notes} if notes else {})
        add_data(forms, value)
    if not isinstance(forms.get("text/plain"), str):
        forms["text/plain"] = _laid_out(value)
    return forms


def as_fields(forms: dict[str, object]) -> list[bytes]:
    """The fields of a VALUE or DISPLAY frame, text first. Ill-formed or huge forms are left out."""
    fields: list[bytes] = []
    room = _MAX_FORMS_BYTES
    for mime_type in sorted(forms, key=lambda name: name != "text/plain"):
        is_type = isinstance(mime_type, str) and "/" in mime_type
        data = _encode(mime_type, forms[mime_type]) if is_type else None
        if data is not None and len(data) > room:
            print(f"{mime_type} was left out: an object's forms may take "
                  f"{_MAX_FORMS_BYTES >> 20} MiB together", file=sys.stderr)
        elif data is not None:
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
