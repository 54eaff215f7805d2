"""SQL functions."""

import pytest
from dbt.tests.adapter.functions import test_udfs

pytestmark = pytest.mark.slow


class TestSqlFunction(test_udfs.UDFsBasic):
    pass


class TestErrorForUnsupportedType(test_udfs.ErrorForUnsupportedType):
    pass


class TestPythonFunctionNotSupported(test_udfs.PythonUDFNotSupported):
    pass


class TestPythonFunctionNeedsRuntimeVersion(test_udfs.PythonUDFRuntimeVersionRequired):
    pass


class TestPythonFunctionNeedsEntryPoint(test_udfs.PythonUDFEntryPointRequired):
    pass


class TestDefaultArgument(test_udfs.SqlUDFDefaultArgSupport):
    expect_default_arg_support = True
