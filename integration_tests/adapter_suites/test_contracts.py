"""Constraints and contracts, and unit tests."""

import pytest
from dbt.tests.adapter.constraints import fixtures, test_constraints
from dbt.tests.adapter.unit_testing import (
    test_case_insensitivity,
    test_invalid_input,
    test_quoted_reserved_word_column_names,
    test_types,
)

pytestmark = pytest.mark.slow


class SparkTypes:
    @pytest.fixture
    def string_type(self):
        return "string"

    @pytest.fixture
    def int_type(self):
        return "int"

    @pytest.fixture
    def data_types(self):
        """A value, its type in a contract, and its type in an error."""
        types = {
            "1": "int",
            "'1'": "string",
            "timestamp '2013-11-03 00:00:00-07'": "timestamp",
            "array('a', 'b')": "array<string>",
            "1.50::decimal(5,2)": "decimal(5,2)",
        }
        return [[value, name, name] for value, name in types.items()]


class BrokenConstraint:
    @pytest.fixture(scope="class")
    def expected_error_messages(self):
        return ["A row breaks the constraint not_null (id)", "Nothing was written"]


def with_spark_header(model: str) -> dict[str, str]:
    sql = model.replace("set session time zone", "set time zone").replace(
        "current_setting('timezone')", "current_timezone()"
    )
    return {
        "my_model_contract_sql_header.sql": sql,
        "constraints_schema.yml": fixtures.model_contract_header_schema_yml,
    }


class TestTableConstraintsColumnsEqual(SparkTypes, test_constraints.BaseTableConstraintsColumnsEqual):
    pass


class TestViewConstraintsColumnsEqual(SparkTypes, test_constraints.BaseViewConstraintsColumnsEqual):
    pass


class TestIncrementalConstraintsColumnsEqual(SparkTypes, test_constraints.BaseIncrementalConstraintsColumnsEqual):
    pass


class TestTableConstraintsRollback(BrokenConstraint, test_constraints.BaseConstraintsRollback):
    pass


class TestIncrementalConstraintsRollback(BrokenConstraint, test_constraints.BaseIncrementalConstraintsRollback):
    pass


class TestTableContractSqlHeader(test_constraints.BaseTableContractSqlHeader):
    @pytest.fixture(scope="class")
    def models(self):
        return with_spark_header(fixtures.my_model_contract_sql_header_sql)


class TestIncrementalContractSqlHeader(test_constraints.BaseIncrementalContractSqlHeader):
    @pytest.fixture(scope="class")
    def models(self):
        return with_spark_header(fixtures.my_model_incremental_contract_sql_header_sql)


class TestIncrementalForeignKeyConstraint(test_constraints.BaseIncrementalForeignKeyConstraint):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"models": {"+incremental_strategy": "merge"}}


class TestUnitTestCaseInsensitivity(test_case_insensitivity.BaseUnitTestCaseInsensivity):
    pass


class TestUnitTestInvalidInput(test_invalid_input.BaseUnitTestInvalidInput):
    pass


class TestUnitTestingVarcharFixtureNoTruncation(test_types.BaseUnitTestingVarcharFixtureNoTruncation):
    pass


class TestUnitTestQuotedReservedWordColumnNames(
    test_quoted_reserved_word_column_names.BaseUnitTestQuotedReservedWordColumnNames
):
    pass


class TestUnitTestingTypes(test_types.BaseUnitTestingTypes):
    @pytest.fixture
    def data_types(self):
        """A value in SQL, and in a fixture's YAML."""
        return [
            ["1", "1"],
            ["'1'", "1"],
            ["true", "true"],
            ["date '2020-01-02'", "2020-01-02"],
            ["timestamp '2013-11-03 00:00:00-0'", "2013-11-03 00:00:00-0"],
            ["1.5::decimal(5,2)", "1.5"],
            ["array(1, 2)", "'array(1, 2)'"],
            ["named_struct('a', 1, 'b', 'x')", """'named_struct("a", 1, "b", "x")'"""],
        ]
