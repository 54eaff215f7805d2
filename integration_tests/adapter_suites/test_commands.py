"""dbt show and debug, query comments, aliases and ephemeral models."""

import pytest
from dbt.tests.adapter.aliases import test_aliases
from dbt.tests.adapter.dbt_debug import test_dbt_debug
from dbt.tests.adapter.dbt_show import test_dbt_show
from dbt.tests.adapter.ephemeral import test_ephemeral
from dbt.tests.adapter.query_comment import test_query_comment

pytestmark = pytest.mark.slow


class TestDebug(test_dbt_debug.BaseDebugPostgres):
    pass


class TestDebugInvalidProject(test_dbt_debug.BaseDebugInvalidProjectPostgres):
    pass


class TestQueryComments(test_query_comment.BaseQueryComments):
    pass


class TestMacroQueryComments(test_query_comment.BaseMacroQueryComments):
    pass


class TestMacroArgsQueryComments(test_query_comment.BaseMacroArgsQueryComments):
    pass


class TestMacroInvalidQueryComments(test_query_comment.BaseMacroInvalidQueryComments):
    pass


class TestNullQueryComments(test_query_comment.BaseNullQueryComments):
    pass


class TestEmptyQueryComments(test_query_comment.BaseEmptyQueryComments):
    pass


class TestAliases(test_aliases.BaseAliases):
    pass


class TestAliasErrors(test_aliases.BaseAliasErrors):
    pass


class TestSameAliasDifferentSchemas(test_aliases.BaseSameAliasDifferentSchemas):
    pass


class TestSameAliasDifferentDatabases(test_aliases.BaseSameAliasDifferentDatabases):
    pass


class TestShowLimit(test_dbt_show.BaseShowLimit):
    pass


class TestShowSqlHeader(test_dbt_show.BaseShowSqlHeader):
    pass


class TestShowDoesNotHandleDoubleLimit(test_dbt_show.BaseShowDoesNotHandleDoubleLimit):
    DATABASE_ERROR_MESSAGE = "[PARSE_SYN"  # pytest shortens the message that the suite looks at.


class TestEphemeralErrorHandling(test_ephemeral.BaseEphemeralErrorHandling):
    pass
