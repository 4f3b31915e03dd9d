"""Lists the public names of a checkout with their arguments: `python surface.py CHECKOUT`.

A line is `module:name`, then for anything callable its arguments in brackets. `*` precedes those
that are keywords only, and `=` follows those that have a default.
"""

import ast
import importlib
import inspect
import sys
from pathlib import Path


def arguments(thing):
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        "*" * (p.kind == p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        for target in getattr(node, "targets", [getattr(node, "target", None)]):
            for name in ast.walk(target) if target else ():
                if isinstance(name, ast.Name):
                    yield name.id, node


def lines(prefix, owner, body):
    for name, node in defined(body):
        is_code = isinstance(node, ast.FunctionDef | ast.ClassDef)
        if name.startswith("_") or not (is_code or inspect.ismodule(owner)):
            continue  # a record's fields are the arguments of its class
        thing = getattr(owner, name)
        found = arguments(thing) if is_code else None
        yield prefix + name + ("" if found is None else f"({' '.join(found)})")
        if isinstance(node, ast.ClassDef):
            yield from lines(f"{prefix}{name}.", thing, node.body)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    sys.path.insert(0, str(root))
    for file in sorted([*root.glob("sweeper/**/*.py"), *root.glob("trainables/**/*.py")]):
        module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        print(f"{module}:")
        body = ast.parse(file.read_bytes()).body
        for line in lines(f"{module}:", importlib.import_module(module), body):
            print(line)
