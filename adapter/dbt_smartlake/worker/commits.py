"""What the client's commits and a stream's batches have in common."""

#: The settings that put metadata into a commit, and make the write idempotent.
USER_METADATA = "spark.databricks.delta.commitInfo.userMetadata"
TXN_APP_ID = "spark.databricks.delta.write.txnAppId"
TXN_VERSION = "spark.databricks.delta.write.txnVersion"
MERGE_WRITES_VECTORS = "spark.databricks.delta.merge.deletionVectors.persistent"
#: Up to this size a MERGE rewrites a table. Deletion vectors would take ten more jobs, and slow every later read.
REWRITTEN_BYTES = 2 << 20
#: An error whose condition starts with one of these says that another writer committed first.
CONFLICTS = (
    "DELTA_CONCURRENT_",
    "DELTA_PROTOCOL_CHANGED",
    "DELTA_METADATA_CHANGED",
    "DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS",
    "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION",
    "DELTA_TABLE_ALREADY_EXISTS",
    "TABLE_OR_VIEW_ALREADY_EXISTS",
    "FIELD_ALREADY_EXISTS",
    "FIELDS_ALREADY_EXISTS",
)
