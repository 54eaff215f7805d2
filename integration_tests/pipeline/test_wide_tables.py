"""A table that is wide enough for settings of its own."""

import pytest

from integration_tests.support.loads import FEB, JAN, Loads, counts


@pytest.mark.slow
def test_a_wide_history_gets_its_versions_and_leaves_no_setting_behind(lake):
    history, before = Loads(lake, "historize", unique_key="id"), lake.session.setting("spark.sql.codegen.wholeStage")
    others = ", ".join(f"id + {at} as c{at}" for at in range(300))
    history.load(JAN, f"select id, {others}, 'a' as v from range(3)")
    assert counts(history.load(FEB, f"select id, {others}, if(id = 1, 'b', 'a') as v from range(1, 4)")) == (1, 1, 1)
    assert history.versions(1, "v, c299") == [("a", 300, JAN, FEB), ("b", 300, FEB, None)]
    assert lake.session.setting("spark.sql.codegen.wholeStage") == before
