"""Describes what programs can be written against: functions, classes, flags and schemas."""

import dataclasses
import functools
import inspect

import dali_norm.pipelines as dp
import typer
from dali_norm.pipelines.cli import app
from nvidia.dali import backend

import dali_norm as dn

SCHEMA_PREFIX = "plugin__norm_"


def parameters(function):
    """Each as [name, kind, default]."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _members(kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    members = {field.name: None for field in fields}
    for name, member in inspect.getmembers(kind):
        if name.startswith("_") and name not in ("__iter__", "__len__", "__bool__"):
            continue
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        members[name] = parameters(member) if is_method else None
    return members


def _name(value):
    if inspect.isclass(value):
        own = None if issubclass(value, Exception) else parameters(value)
        return {"parameters": own, "members": _members(value)}
    if inspect.isfunction(value):
        return {"parameters": parameters(value)}
    return {}


@functools.cache
def names():
    return {
        f"{module.__name__}.{name}": _name(getattr(module, name))
        for module in (dn, dn.reference, dp)
        for name in module.__all__
    }


def flags():
    return {
        f"{name} {flag}": repr(option.default)
        for name, command in typer.main.get_command(app).commands.items()
        for option in command.params
        for flag in (*option.opts, *option.secondary_opts)
    }


def schemas():
    found = {}
    for name in backend.RegisteredCPUOps():
        if not name.startswith(SCHEMA_PREFIX):
            continue
        schema = backend.GetSchema(name)
        found[f"{name} inputs"] = [schema.MinNumInput(), schema.MaxNumInput()]
        for argument in schema.GetArgumentNames():
            has_default = schema.HasArgumentDefaultValue(argument)
            default = schema.GetArgumentDefaultValueString(argument) if has_default else None
            found[f"{name}.{argument}"] = [schema.GetArgumentType(argument).name, default]
    return found
