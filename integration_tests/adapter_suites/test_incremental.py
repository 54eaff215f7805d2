"""The incremental strategies, and Python models."""

import pytest
from dbt.tests.adapter.incremental import (
    test_incremental_merge_exclude_columns,
    test_incremental_microbatch,
    test_incremental_on_schema_change,
    test_incremental_predicates,
    test_incremental_unique_id,
)
from dbt.tests.adapter.python_model import test_python_model

pytestmark = pytest.mark.slow


class TestPythonModelTests(test_python_model.BasePythonModelTests):
    pass


class TestPythonMetaGetTests(test_python_model.BasePythonMetaGetTests):
    pass


class TestPythonIncrementalTests(test_python_model.BasePythonIncrementalTests):
    pass


class TestMergeExcludeColumns(test_incremental_merge_exclude_columns.BaseMergeExcludeColumns):
    pass


def repeating_keys(strategy, predicate):
    """The suite expects the key that its predicate hides to be there twice."""
    keys = {"+incremental_strategy": strategy, "+incremental_predicates": [predicate], "+allow_repeated_keys": True}
    return {"models": keys}


class TestPredicatesDeleteInsert(test_incremental_predicates.BaseIncrementalPredicates):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return repeating_keys("delete+insert", "id != 2")


class TestPredicatesMerge(test_incremental_predicates.BaseIncrementalPredicates):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return repeating_keys("merge", "DBT_INTERNAL_DEST.id != 2")


class TestMicrobatch(test_incremental_microbatch.BaseMicrobatch):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"models": {"test": {"microbatch_model": {"+partition_by": "event_time"}}}}


class TestOnSchemaChangeInsertOverwrite(test_incremental_on_schema_change.BaseIncrementalOnSchemaChange):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"models": {"+incremental_strategy": "insert_overwrite", "+partition_by": "id"}}


class TestOnSchemaChangeMerge(test_incremental_on_schema_change.BaseIncrementalOnSchemaChange):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"models": {"+incremental_strategy": "merge"}}


class TestUniqueKeyMerge(test_incremental_unique_id.BaseIncrementalUniqueKey):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"models": {"+incremental_strategy": "merge"}}
