"""The type macros, and what a column says of its type."""

import pytest
from dbt.tests.adapter.utils.data_types import (
    test_type_bigint,
    test_type_boolean,
    test_type_float,
    test_type_int,
    test_type_numeric,
    test_type_string,
    test_type_timestamp,
)

pytestmark = pytest.mark.slow


class TestTypeBigInt(test_type_bigint.BaseTypeBigInt):
    pass


class TestTypeBoolean(test_type_boolean.BaseTypeBoolean):
    pass


class TestTypeNumeric(test_type_numeric.BaseTypeNumeric):
    pass


class TestTypeString(test_type_string.BaseTypeString):
    pass


class TestTypeTimestamp(test_type_timestamp.BaseTypeTimestamp):
    pass


class TestTypeFloat(test_type_float.BaseTypeFloat):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        # Left to itself, a seed keeps 1.2345 exact, as a decimal.
        return {"seeds": {"+column_types": {"float_col": "float"}}}


class TestTypeInt(test_type_int.BaseTypeInt):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        # Left to itself, a seed makes whole numbers bigint.
        return {"seeds": {"+column_types": {"int_col": "int"}}}
