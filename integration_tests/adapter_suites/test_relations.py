"""Relations, their cache, concurrency, --empty, --sample and stored test failures."""

from types import SimpleNamespace

import pytest
from dbt.tests.adapter.caching import test_caching
from dbt.tests.adapter.column_types import test_column_types
from dbt.tests.adapter.concurrency import test_concurrency
from dbt.tests.adapter.empty import test_empty
from dbt.tests.adapter.relations import test_changing_relation_type, test_dropping_schema_named
from dbt.tests.adapter.sample_mode import test_sample_mode
from dbt.tests.adapter.simple_copy import test_copy_uppercase, test_simple_copy
from dbt.tests.adapter.store_test_failures_tests import basic, test_store_test_failures

pytestmark = pytest.mark.slow


class WithoutDatabase:
    """The suite lowercases each part of a cached name, and Spark's names have no database."""

    def __init__(self, project):
        self._project, self.test_schema = project, project.test_schema

    @property
    def adapter(self):
        names = [name._replace(database="") for name in self._project.adapter.cache.relations]
        return SimpleNamespace(cache=SimpleNamespace(relations=names))


class SparkCache:
    def run_and_inspect_cache(self, project, run_args=None):
        super().run_and_inspect_cache(WithoutDatabase(project), run_args)


class TestCachingLowercaseModel(SparkCache, test_caching.BaseCachingLowercaseModel):
    pass


class TestCachingUppercaseModel(SparkCache, test_caching.BaseCachingUppercaseModel):
    pass


class TestCachingSelectedSchemaOnly(SparkCache, test_caching.BaseCachingSelectedSchemaOnly):
    pass


class TestNoPopulateCache(SparkCache, test_caching.BaseNoPopulateCache):
    pass


class TestColumnTypes(test_column_types.BasePostgresColumnTypes):
    pass


class TestDropSchemaNamed(test_dropping_schema_named.BaseDropSchemaNamed):
    pass


class TestChangeRelationTypeValidator(test_changing_relation_type.BaseChangeRelationTypeValidator):
    pass


class TestEmpty(test_empty.BaseTestEmpty):
    pass


class TestEmptyInlineSourceRef(test_empty.BaseTestEmptyInlineSourceRef):
    pass


class TestMetadataWithEmptyFlag(test_empty.MetadataWithEmptyFlag):
    pass


class TestSampleModeTest(test_sample_mode.BaseSampleModeTest):
    pass


class TestConcurrency(test_concurrency.BaseConcurrency):
    pass


class TestStoreTestFailuresAsInteractions(basic.StoreTestFailuresAsInteractions):
    pass


class TestStoreTestFailuresAsProjectLevelOff(basic.StoreTestFailuresAsProjectLevelOff):
    pass


class TestStoreTestFailuresAsProjectLevelView(basic.StoreTestFailuresAsProjectLevelView):
    pass


class TestStoreTestFailuresAsProjectLevelEphemeral(basic.StoreTestFailuresAsProjectLevelEphemeral):
    pass


class TestStoreTestFailuresAsGeneric(basic.StoreTestFailuresAsGeneric):
    pass


class TestStoreTestFailuresAsExceptions(basic.StoreTestFailuresAsExceptions):
    pass


class TestStoreTestFailuresLimit(test_store_test_failures.BaseStoreTestFailuresLimit):
    pass


class TestStoreTestFailures(test_store_test_failures.BaseStoreTestFailures):
    pass


class TestEmptyModelsArentRunBase(test_simple_copy.EmptyModelsArentRunBase):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"seeds": {"quote_columns": False}, "models": {"+incremental_strategy": "merge"}}


class TestSimpleCopyBase(test_simple_copy.SimpleCopyBase):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"seeds": {"quote_columns": False}, "models": {"+incremental_strategy": "merge"}}


class TestSimpleCopyUppercase(test_copy_uppercase.BaseSimpleCopyUppercase):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"models": {"+incremental_strategy": "merge"}}

    @pytest.fixture(scope="class")
    def dbt_profile_target(self, lake):
        return {
            "type": "smartlake",
            "path": str(lake.path),
            "threads": 2,
            "maven_packages": lake.profile.maven_packages,
        }
