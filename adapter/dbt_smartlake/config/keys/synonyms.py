"""Keys that mean the same or nearly so: ours under each materialization, and those of other products.

The others are dbt's snapshots, dbt-databricks, Smart Data Lake Builder, SQLMesh, dlt and Databricks' AUTO CDC.
"""

from __future__ import annotations


class Meaning:
    def __init__(self, ours: str, others: str = "", *, needs_earlier_rows: bool = False) -> None:
        #: Of these, a model is pointed to the first that its materialization uses.
        self.ours = ours.split()
        self.others = others.split()
        #: Whether it is all the same to a relation that each run builds anew.
        self.needs_earlier_rows = needs_earlier_rows


MEANINGS = (
    Meaning(
        "unique_key",
        "primary_key primary_keys unique_keys merge_key merge_keys keys key_columns business_key grain",
        needs_earlier_rows=True,
    ),
    Meaning("save_mode incremental_strategy", "write_disposition write_mode merge_mode_enable"),
    Meaning("materialized", "kind scd_type stored_as_scd_type"),
    Meaning("partition_by", "partitioned_by partition_columns", needs_earlier_rows=True),
    Meaning("check_cols", "strategy track_history_column_list row_version_column_name", needs_earlier_rows=True),
    Meaning("historize_whitelist check_cols", needs_earlier_rows=True),
    Meaning("historize_blacklist", "track_history_except_column_list", needs_earlier_rows=True),
    Meaning("change_time sequence_by updated_at", "updated_at updated_at_name", needs_earlier_rows=True),
    Meaning("sequence_by", "dedup_sort precombine_field", needs_earlier_rows=True),
    Meaning("hard_deletes ignore_delete", "invalidate_hard_deletes", needs_earlier_rows=True),
    Meaning("delete_when save_mode_options", "apply_as_deletes apply_as_truncates hard_delete delete_condition"),
    Meaning(
        "valid_from_column snapshot_meta_column_names",
        "snapshot_meta_column_names validity_column_names valid_from_name",
    ),
    Meaning("valid_to_column snapshot_meta_column_names", "valid_to_name"),
    Meaning("valid_to_current dbt_valid_to_current", "active_record_timestamp"),
    Meaning(
        "merge_predicate filter_clause incremental_predicates save_mode_options truncate_partitions",
        "predicates merge_mode_additional_join_predicate additional_merge_predicate merge_filter replace_where",
        needs_earlier_rows=True,
    ),
    Meaning(
        "save_mode_options merge_update_columns merge_exclude_columns update_columns",
        "update_condition insert_condition insert_columns_to_ignore when_matched matched_condition "
        "not_matched_condition not_matched_by_source_action not_matched_by_source_condition skip_matched_step "
        "skip_not_matched_step",
        needs_earlier_rows=True,
    ),
    Meaning("null_mode", "ignore_null_updates", needs_earlier_rows=True),
    Meaning(
        "allow_schema_evolution on_schema_change",
        "merge_schema merge_with_schema_evolution schema_contract on_destructive_change on_additive_change",
        needs_earlier_rows=True,
    ),
    Meaning("execution_mode batch_size begin lookback", "time_column cursor_path compare_column max_partitions"),
    Meaning("expectations", "expect expect_all expect_all_or_drop expect_all_or_fail audits"),
    Meaning("main_input", "main_input_id"),
    Meaning("main_output", "main_output_id"),
    Meaning("inputs_to_ignore_filter", "input_ids_to_ignore_filter"),
    Meaning("column_whitelist", "column_list include_columns"),
    Meaning("column_blacklist", "except_column_list exclude_columns"),
    Meaning("transformers truncate_partitions", "transformer filter row_filter"),
    Meaning("housekeeping truncate_partitions", "housekeeping_mode"),
    Meaning("location location_root to_path"),
    Meaning("connection to_connection", "connection_id"),
)
