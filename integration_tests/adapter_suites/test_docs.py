"""The catalog and persist_docs."""

import pytest
from dbt.tests.adapter.basic import expected_catalog, test_docs_generate
from dbt.tests.adapter.catalog import files, relation_types
from dbt.tests.adapter.persist_docs import test_persist_docs
from dbt.tests.util import AnyInteger

pytestmark = pytest.mark.slow


TYPES = {
    "role": None,
    "id_type": "bigint",
    "text_type": "string",
    "time_type": "timestamp",
    "view_type": "view",
    "table_type": "table",
}
NO_STATISTICS = expected_catalog.no_stats()
STATISTICS = {
    "has_stats": NO_STATISTICS["has_stats"] | {"value": True},
    "rows": {"id": "rows", "label": "Rows", "value": 1, "description": "The number of rows", "include": True},
    "bytes": {
        "id": "bytes",
        "label": "Size",
        "value": AnyInteger(),
        "description": "The size of the current files, in bytes",
        "include": True,
    },
}


class TestDocsGenerate(test_docs_generate.BaseDocsGenerate):
    @pytest.fixture(scope="class")
    def expected_catalog(self, project):
        return expected_catalog.base_expected_catalog(
            project, **TYPES, model_stats=NO_STATISTICS, seed_stats=STATISTICS
        )


class TestDocsGenReferences(test_docs_generate.BaseDocsGenReferences):
    @pytest.fixture(scope="class")
    def expected_catalog(self, project):
        return expected_catalog.expected_references_catalog(
            project, **TYPES, bigint_type="bigint", model_stats=STATISTICS, view_summary_stats=NO_STATISTICS
        )


class TestCatalogRelationTypes(relation_types.CatalogRelationTypes):
    @pytest.fixture(scope="class", autouse=True)
    def models(self):
        return {"my_table.sql": files.MY_TABLE, "my_view.sql": files.MY_VIEW}

    @pytest.mark.parametrize(
        ("node_name", "relation_type"),
        [("seed.test.my_seed", "table"), ("model.test.my_table", "table"), ("model.test.my_view", "view")],
    )
    def test_relation_types_populate_correctly(self, docs, node_name, relation_type):
        super().test_relation_types_populate_correctly(docs, node_name, relation_type)


class TestPersistDocs(test_persist_docs.BasePersistDocs):
    pass


class TestPersistDocsColumnMissing(test_persist_docs.BasePersistDocsColumnMissing):
    pass


class TestPersistDocsAllColumnsMissing(test_persist_docs.BasePersistDocsAllColumnsMissing):
    pass


class TestPersistDocsQuotedColumnCaseSensitive(test_persist_docs.BasePersistDocsQuotedColumnCaseSensitive):
    pass


class TestPersistDocsQuotedDescriptionNotAppliedOnMismatch(
    test_persist_docs.BasePersistDocsQuotedDescriptionNotAppliedOnMismatch
):
    pass


class TestPersistDocsCommentOnQuotedColumn(test_persist_docs.BasePersistDocsCommentOnQuotedColumn):
    pass
