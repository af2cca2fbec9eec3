"""Each operator is in every backend's table, with the same defaults as its schema."""

import ast
import inspect
import pkgutil

import numpy as np
import pytest
from nvidia.dali import Pipeline, backend, types

import dali_norm as dn
import dali_norm.ops
from dali_norm._call import Call
from dali_norm._formulas import FORMULAS
from dali_norm.backends import dispatch
from dali_norm.backends.numba.operators import OPERATORS

NAMES = [module.name for module in pkgutil.iter_modules(dali_norm.ops.__path__)]
SCHEMAS = {
    name.removeprefix("plugin__norm__").lower(): backend.GetSchema(name)
    for name in backend.RegisteredCPUOps()
    if name.startswith("plugin__norm__")
}


def test_the_tables_agree():
    assert set(NAMES) == set(FORMULAS.functions) == set(OPERATORS.functions)
    assert {name.replace("_", "") for name in NAMES} == set(SCHEMAS)
    assert set(NAMES) <= set(dn.__all__) & set(dn.reference.__all__)


@pytest.mark.parametrize("name", NAMES)
def test_python_defaults_are_the_schema_s(name):
    schema, compared = SCHEMAS[name.replace("_", "")], []
    for keyword, parameter in inspect.signature(getattr(dn, name)).parameters.items():
        if keyword not in schema.GetArgumentNames() or parameter.default is parameter.empty:
            continue
        if keyword == "dtype":
            assert parameter.default is None  # the schema decides
        elif schema.HasArgumentDefaultValue(keyword):
            theirs = ast.literal_eval(schema.GetArgumentDefaultValueString(keyword))
            assert np.ravel(theirs).tolist() == pytest.approx([parameter.default]), keyword
        elif parameter.default is not None:
            # An argument that may also be an input has its default in the operator's factory.
            assert f"; {parameter.default} by default" in schema.GetArgumentDox(keyword), keyword
        compared.append(keyword)
    assert len(compared) >= 3


@pytest.mark.parametrize("chosen", ["plugin", "python", dn.NumbaBackend(types.FLOAT)], ids=str)
def test_a_missing_implementation_is_an_error(chosen):
    class Unwritten(Call):
        operator = "unwritten"

    with Pipeline(1, 1, None), pytest.raises(NotImplementedError, match="has no `unwritten`"):
        dispatch(np.ones(3, np.float32), Unwritten({}, {}), chosen, {})
