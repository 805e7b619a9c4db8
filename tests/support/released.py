"""The released interface, and what counts as breaking it."""

import yaml

from support.paths import ROOT

FIXTURES = ROOT / "tests/fixtures"
INTERFACE = yaml.safe_load((FIXTURES / "interface-v1.yml").read_text())
JSON_TYPES = {"str": str, "int": int, "float": float, "bool": bool, "list": list, "dict": dict}


def breaks(released, today, place=""):
    """List what is gone or changed. A dictionary may gain keys; under `options`, only what callers can ignore."""
    if isinstance(released, dict) and isinstance(today, dict):
        found = []
        for key, value in released.items():
            declared = key == "options" and place.startswith(("/modules/", "/filters/", "/roles/"))
            compare = _option_breaks if declared else breaks
            found += compare(value, today[key], f"{place}/{key}") if key in today else [f"{place}/{key} is gone"]
        return found
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        pairs = enumerate(zip(released, today, strict=True))
        return [found for index, pair in pairs for found in breaks(*pair, f"{place}/{index}")]
    same = released == today and isinstance(released, bool) == isinstance(today, bool)
    return [] if same else [f"{place} was {released!r}, and is {today!r}"]


def _option_breaks(released, today, place):
    found = [f"{place}/{name} is gone" for name in released if name not in today]
    for name, now in today.items():
        was, here, parent = released.get(name), f"{place}/{name}", name.rpartition(".")[0]
        was_required = was is not None and was.get("required", False)
        if now.get("required") and not was_required and (not parent or parent in released):
            found.append(f"{here} has become required")
        if was is None:
            continue
        # `raw` takes all that any type did.
        found += [] if now["type"] == "raw" else breaks(was["type"], now["type"], f"{here}/type")
        if not was_required:
            found += breaks(was.get("default"), now.get("default"), f"{here}/default")
        if "choices" in now:
            lost = [choice for choice in was.get("choices", ["other values"]) if choice not in now["choices"]]
            found += [f"{here} no longer takes {choice}" for choice in lost]
    return found


def values_at(node, path):
    """The values that a dotted path leads to, through any lists on the way."""
    if not path:
        return [node]
    if isinstance(node, list):
        return [value for item in node for value in values_at(item, path)]
    key, _, rest = path.partition(".")
    return values_at(node[key], rest) if isinstance(node, dict) and key in node else []


def _is_a(kind, value):
    outer, _, inner = kind.partition(" of ")
    return type(value) is JSON_TYPES[outer] and (not inner or all(_is_a(inner, item) for item in value))


def result_breaks(module, result):
    """List the module's released result keys that a real result does not fill, or that have another type."""
    found = []
    for path, kind in (INTERFACE["modules"][module]["results"] | {"changed": "bool"}).items():
        values = [value for value in values_at(result, path) if value is not None]
        if not values:
            found.append(f"{path} is gone")
        found += [f"{path} was {kind}, and is {value!r}" for value in values if not _is_a(kind, value)]
    return found
