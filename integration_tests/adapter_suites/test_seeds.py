"""Seeds."""

from pathlib import Path

import pytest
from dbt.tests.adapter.simple_seed import fixtures, seeds, test_seed, test_seed_type_override
from dbt.tests.util import copy_file

pytestmark = pytest.mark.slow


class TestEmptySeed(test_seed.BaseTestEmptySeed):
    pass


class TestSeedParsing(test_seed.BaseSeedParsing):
    pass


class TestSeedWithEmptyDelimiter(test_seed.BaseSeedWithEmptyDelimiter):
    pass


class TestSeedWithUniqueDelimiter(test_seed.BaseSeedWithUniqueDelimiter):
    pass


class TestSeedConfigFullRefreshOff(test_seed.BaseSeedConfigFullRefreshOff):
    pass


class TestSeedCustomSchema(test_seed.BaseSeedCustomSchema):
    pass


class TestSimpleSeedEnabledViaConfig(test_seed.BaseSimpleSeedEnabledViaConfig):
    pass


class TestSimpleSeedWithBOM(test_seed.BaseSimpleSeedWithBOM):
    @pytest.fixture(scope="class", autouse=True)
    def setUp(self, project):
        project.run_sql(seeds.seeds__expected_sql)
        copy_file(Path(test_seed.__file__).parent, "seed_bom.csv", project.project_root, ["seeds", "seed_bom.csv"])


class TestSimpleSeedColumnOverride(test_seed_type_override.BaseSimpleSeedColumnOverride):
    @pytest.fixture(scope="class")
    def models(self):
        return {
            "schema.yml": fixtures.properties__schema_yml.replace("type: text", "type: string")
            .replace("type: integer", "type: int")
            .replace("type: date", "type: timestamp_ntz")
        }

    @staticmethod
    def seed_enabled_types():
        """Its birthdays have a time of day, which a date would lose."""
        return {"seed_id": "string", "birthday": "timestamp_ntz"}

    @staticmethod
    def seed_tricky_types():
        return {"seed_id": "int"} | dict.fromkeys(("seed_id_str", "looks_like_a_bool", "looks_like_a_date"), "string")
